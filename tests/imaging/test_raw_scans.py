"""What a fit does without options: the mask, the shells and the gradients' axes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phantoms import cylinders, dice
from scans import FIBRE, fibres, head, oblique, rician, scheme, signal_of
from scipy import ndimage

from geodesica import imaging
from geodesica.imaging import DWI, brain_mask, check_gradients, fit_tensors
from geodesica.io import read_dwi, read_image

CHANGES = [
    np.diag(signs)[list(order)]
    for order in itertools.permutations(range(3))
    for signs in ([1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1])
]


def with_signal(dwi, signal):
    return DWI(signal, dwi.bvals, dwi.directions, dwi.affine)


def test_the_mask_has_the_brain_and_its_fluid_but_no_scalp(rng):
    dwi, brain, _ = head(rng)
    mask = brain_mask(dwi)
    assert mask[brain].all()
    assert dice(mask, brain) > 0.95
    assert_array_equal(fit_tensors(dwi).mask, mask)
    assert_array_equal(brain_mask(with_signal(dwi, 1e-6 * dwi.signal)), mask)
    assert dice(brain_mask(with_signal(dwi, dwi.signal[:, :, 15:16])), brain[:, :, 15:16]) > 0.95


def test_a_scan_without_background_is_kept_whole(rng):
    dwi, brain, _ = head(rng)
    assert brain_mask(with_signal(dwi, dwi.signal[12:24, 13:27, 10:20])).all()
    assert_array_equal(brain_mask(with_signal(dwi, dwi.signal * brain[..., None])), brain)


@pytest.mark.parametrize("name", ["prisma_axis", "canon_9000", "tosh_all", "uih_PA", "dec_HFS"])
def test_real_scans_need_no_mask_and_keep_their_gradients(shared_data, name):
    dwi, given = read_dwi(shared_data / f"dwi/{name}.nii.gz"), read_image(shared_data / f"dwi/{name}_mask.nii.gz")
    assert dice(fit_tensors(dwi).mask, given.values > 0) > 0.9
    assert check_gradients(dwi, given) is dwi


def test_the_dim_brainstem_is_kept_where_the_scan_cuts_it(shared_data):
    dwi, given = (
        read(shared_data / f"dwi/prisma_axis{end}.nii.gz") for read, end in [(read_dwi, ""), (read_image, "_mask")]
    )
    deep = ndimage.binary_erosion(given.values > 0, iterations=3, border_value=1)
    assert brain_mask(dwi)[:, :, :3][deep[:, :, :3]].mean() > 0.98


def test_the_flipped_table_of_a_real_scan_is_refused_and_put_right(shared_data):
    dwi = read_dwi(shared_data / "dwi/canon_37000.nii.gz")
    with pytest.raises(ValueError, match=r"\(-x, y, z\).*check_gradients"):
        fit_tensors(dwi)
    first_row = dwi.affine[:3, 0] / np.linalg.norm(dwi.affine[:3, 0])
    negated = dwi.directions - 2 * np.outer(dwi.directions @ first_row, first_row)
    assert_allclose(check_gradients(dwi).directions, negated, atol=1e-4)


def test_every_flip_and_swap_is_found_on_an_oblique_grid(rng):
    affine, axes = oblique(-1)
    dwi, brain, _ = head(rng, (60, 48, 34), affine)
    assert check_gradients(dwi, brain) is dwi
    for change in CHANGES[1:]:
        wrong = DWI(dwi.signal, dwi.bvals, dwi.directions @ axes @ change @ axes.T, affine)
        assert_allclose(check_gradients(wrong, brain).b_matrices, dwi.b_matrices, atol=1e-9)
    with pytest.raises(ValueError, match="check=False"):
        fit_tensors(wrong, brain)
    assert fit_tensors(wrong, brain, check=False).mask[brain].all()


def test_fibres_that_cannot_tell_are_never_refused(rng):
    shape = (24, 24, 24)
    x, y, z = np.indices(shape) - 11.5
    rings = cylinders(np.stack([-y, x, 0 * z], axis=-1) / np.hypot(x, y)[..., None])
    for tensors in fibres(rng, shape), fibres(rng, (1, 1, 1)), rings, 1e-3 * np.eye(3):
        signal = signal_of(np.broadcast_to(tensors, (*shape, 3, 3)), *scheme(12))
        dwi = DWI(rician(rng, signal, 50), *scheme(12))
        assert check_gradients(dwi) is dwi


@pytest.mark.parametrize("unit", [1, 1e6])
def test_high_shells_do_not_flatten_fluid(rng, unit):
    shells = scheme(20, 3), scheme(20, 0, 2000), scheme(20, 0, 4000)
    bvals, directions = (np.concatenate(part) for part in zip(*shells, strict=True))
    tensors = fibres(rng, (6, 6, 6))
    tensors[:2] = 3e-3 * np.eye(3)
    dwi = DWI(rician(rng, signal_of(tensors, bvals, directions), 50), unit * bvals, directions)
    field, every = fit_tensors(dwi), fit_tensors(dwi, volumes=bvals >= 0)
    assert_array_equal(field.volumes, range(23))
    assert_allclose(unit * np.median(imaging.mean_diffusivity(field)[:2]), 3e-3, rtol=0.1)
    assert unit * np.median(imaging.mean_diffusivity(every)[:2]) < 2e-3
    assert_array_equal(fit_tensors(dwi, volumes=range(23)).values, field.values)


def test_fixed_tissue_keeps_the_shells_that_it_needs(rng):
    shells = scheme(12, 2), scheme(12, 0, 4000), scheme(12, 0, 10_000)
    table = [np.concatenate(part) for part in zip(*shells, strict=True)]
    dwi = DWI(rician(rng, signal_of(fibres(rng, (5, 5, 5), FIBRE / 4), *table), 50), *table)
    assert_array_equal(fit_tensors(dwi).volumes, range(26))


@pytest.mark.parametrize("volumes", [[], [0, 31], [-1, 2], [0.0, 1.0], [True] * 5, "0-6"])
def test_a_bad_choice_of_volumes(volumes):
    with pytest.raises(ValueError, match="31 volumes"):
        fit_tensors(DWI(np.ones((1, 1, 1, 31)), *scheme()), volumes=volumes)


def test_axial_and_radial_diffusivity_and_direction(rng):
    tensors = fibres(rng, (50,), np.diag([2.0, 7, 1]))
    along = imaging.principal_direction(tensors)
    assert_allclose(imaging.axial_diffusivity(tensors), 7)
    assert_allclose(imaging.radial_diffusivity(tensors), 1.5)
    assert_allclose(np.einsum("nij,nj->ni", tensors, along), 7 * along, atol=1e-9)
    assert_allclose(np.linalg.norm(along, axis=1), 1)
    assert (along.max(axis=1) > -along.min(axis=1)).all()
