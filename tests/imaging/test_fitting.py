import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs
from scans import FIBRE, fibres, rician, scheme, signal_of

from geodesica.imaging import DWI, fit_tensors
from geodesica.io import read_dwi, read_image, read_tensors
from geodesica.learning import FrechetMean
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

METRIC = AffineInvariant(SPD(3))
both_modes = pytest.mark.parametrize("robust", [False, True])


@both_modes
@pytest.mark.parametrize("values", [(1.7, 0.3, 0.3), (3, 3, 3), (2, 1e-3, 1e-6), (0.02, 0.01, 0.01), (25, 1, 1)])
@pytest.mark.parametrize("count", [6, 30])
def test_noiseless_signals_are_recovered(rng, values, count, robust):
    truth, table = fibres(rng, (3, 4, 5), 1e-3 * np.diag(values)), scheme(count)
    s0 = rng.uniform(1, 1000, (3, 4, 5))
    dwi = DWI(s0[..., None] * signal_of(truth, *table), *table)
    field = fit_tensors(dwi, robust=robust)
    assert field.mask.all()
    assert not field.flagged.any()
    assert not field.n_ignored.any()
    assert_allclose(field.values, truth, atol=1e-14 * values[0])
    assert_allclose(field.s0, s0, rtol=1e-10)
    assert abs(field.residuals(dwi)).max() < 1e-8


@needs("dipy")
def test_brain_patch_matches_dipy_without_its_outliers():
    from dipy.core.gradients import gradient_table
    from dipy.data import get_fnames
    from dipy.reconst.dti import TensorModel

    dwi = read_dwi(*get_fnames(name="small_64D"))
    field = fit_tensors(dwi)
    peer = TensorModel(gradient_table(dwi.bvals, bvecs=dwi.directions), return_S0_hat=True).fit(dwi.signal)
    plain = ~field.flagged & (field.n_ignored == 0)
    assert field.mask.all()
    assert plain.mean() > 0.9
    assert_allclose(field.values[plain], peer.quadratic_form[plain], atol=1e-12)
    assert_allclose(field.residuals(dwi)[plain], (dwi.signal - peer.predict(peer.model.gtab))[plain], atol=1e-3)
    assert field.flagged[peer.evals[..., 2] < 1e-8].all()
    points = field.values[field.mask]
    squares = np.sort(METRIC.squared_dist(points, FrechetMean(METRIC).fit(points).mean_))
    assert squares[-28:].sum() < 0.2 * squares.sum()


def test_real_scan_points_where_fsl_does(shared_data):
    mask = read_image(shared_data / "dwi/prisma_axis_mask.nii.gz")
    field = fit_tensors(read_dwi(shared_data / "dwi/prisma_axis.nii.gz"), mask)
    fsl = read_tensors(shared_data / "tensors/fsl_axis_tensor.nii.gz", "fsl")
    white = field.mask & fsl.mask & (read_image(shared_data / "tensors/fsl_axis_FA.nii.gz").values > 0.4)
    ours, theirs = (np.linalg.eigh(f.values[white])[1][..., 2] for f in (field, fsl))
    assert field.mask.sum() > 0.999 * mask.values.sum()
    assert np.median(abs((ours * theirs).sum(axis=1))) > np.cos(np.radians(3))


@pytest.mark.parametrize("least", [-0.1e-3, -1e-9, 0])
def test_negative_eigenvalue_is_no_outlier(least):
    field = fit_tensors(DWI(signal_of(np.diag([1.7e-3, 0.3e-3, least]), *scheme())[None, None, None], *scheme()))
    assert field.flagged.all()
    assert METRIC.dist(field.values[0, 0, 0], FIBRE) < 1.7


@both_modes
def test_any_signal_gives_positive_tensors(rng, robust):
    signal = np.rint(rician(rng, np.zeros((10, 10, 10, 31)), 0.5))
    signal[0, 0, 0], signal[0, 0, 1] = 7, [1] + [1000] * 30
    field = fit_tensors(DWI(signal, *scheme()), robust=robust)
    assert_array_equal(field.mask, signal[..., 0] > 0)
    assert np.linalg.eigvalsh(field.values[field.mask]).min() > 1e-6
    assert field.flagged[0, 0, :2].all()


@both_modes
@pytest.mark.parametrize(("gain", "unit"), [(1e-4, 1), (1, 1e6), (1e30, 1e-3)])
def test_units_do_not_matter(rng, gain, unit, robust):
    bvals, directions = scheme()
    signal = rician(rng, signal_of(fibres(rng, (6, 6, 3)), bvals, directions), 6)
    plain = fit_tensors(DWI(signal, bvals, directions), robust=robust)
    scaled = fit_tensors(DWI(gain * signal, unit * bvals, directions), robust=robust)
    assert plain.flagged.any()
    assert_array_equal(scaled.flagged, plain.flagged)
    assert_allclose(scaled.values * unit, plain.values, atol=1e-12)


@both_modes
def test_bad_voxels_leave_the_mask_and_zeros_are_ignored(rng, robust):
    truth = fibres(rng, (6, 3, 2))
    signal = signal_of(truth, *scheme())
    signal[0, 0, 0], signal[1, 0, 0, 4], signal[2, 0, 0, 9], signal[3, 0, 0, 0] = 0, np.nan, np.inf, 0
    signal[4, 0, 0, 3:6] = 0, -1, 0
    signal.setflags(write=False)
    field = fit_tensors(DWI(signal, *scheme()), np.ones((6, 3, 2)), robust)
    assert field.n_invalid == 4
    assert not field.mask[:4, 0, 0].any()
    assert field.n_ignored[4, 0, 0] == 3
    assert_allclose(field.values[field.mask], truth[field.mask], atol=1e-15)


def test_layout_and_type_of_the_signal_do_not_matter(rng):
    signal = np.rint(900 * rician(rng, signal_of(fibres(rng, (30, 20, 9)), *scheme()), 20))
    expected = fit_tensors(DWI(signal, *scheme())).values
    for same in np.asfortranarray(signal, np.int16), np.repeat(signal.astype(">f4"), 2, axis=1)[:, ::2]:
        assert_allclose(fit_tensors(DWI(same, *scheme())).values, expected, atol=1e-15)


def test_unweighted_volumes(rng):
    bvals, directions = scheme(unweighted=2)
    signal = signal_of(FIBRE, bvals, directions)[None, None, None]
    bvals[1], directions[0] = 5, np.nan
    assert_allclose(fit_tensors(DWI(signal, bvals, directions)).values[0, 0, 0], FIBRE, atol=1e-15)


def test_unusable_gradient_tables(rng):
    def fit(bvals, directions):
        fit_tensors(DWI(np.ones((1, 1, 1, len(bvals))), bvals, directions))

    bvals, directions = scheme(5)
    with pytest.raises(ValueError, match=r"six independent.* has 5"):
        fit(bvals, directions)
    with pytest.raises(ValueError, match="six independent"):
        fit(np.tile(bvals, 3), np.tile(directions, (3, 1)) + rng.normal(0, 1e-3, (18, 3)))
    bvals, directions = scheme(unweighted=0)
    with pytest.raises(ValueError, match="no unweighted volume"):
        fit(bvals + rng.normal(0, 5, 30), directions)
    with pytest.raises(ValueError, match="Volume 7 has b = 1000 but no direction"):
        fit(bvals, directions * (np.arange(30) != 7)[:, None])
    with pytest.raises(ValueError, match=r"volume 7 has length 0\.5"):
        fit(bvals, directions / (1 + (np.arange(30) == 7))[:, None])


@pytest.mark.parametrize("factor", [0, 0.1, 0.5, 0.7, 1.5, 3])
@pytest.mark.parametrize("which", ["scattered", "neighbours"])
def test_robust_fit_resists_spoilt_volumes(rng, factor, which):
    bvals, directions = scheme()
    truth = fibres(rng, (10, 10, 4))
    clean = rician(rng, signal_of(truth, bvals, directions), 20)
    volumes = [3, 11, 25] if which == "scattered" else np.argsort(abs(directions @ directions[12]))[-3:]
    spoilt = clean.copy()
    spoilt[..., volumes] *= factor

    def error(signal, robust):
        return np.linalg.norm(fit_tensors(DWI(signal, bvals, directions), robust=robust).values - truth)

    assert error(spoilt, True) < 1.2 * error(clean, False)
    assert factor == 0 or error(spoilt, False) > 1.2 * error(clean, False)


def test_robust_fit_finds_slices_and_single_values(rng):
    signal = rician(rng, signal_of(fibres(rng, (12, 12, 6)), *scheme()), 30)
    clean = fit_tensors(DWI(signal, *scheme()), robust=True)
    signal[:, :, 2, 7] *= 0.7
    signal[5, 5, 4, [1, 2, 3]] *= 4
    field = fit_tensors(DWI(signal, *scheme()), robust=True)
    assert not clean.spoilt.any()
    assert np.argwhere(field.spoilt).tolist() == [[2, 7]]
    assert field.n_ignored[5, 5, 4] >= 3
    assert_allclose(field.values[5, 5, 4], clean.values[5, 5, 4], atol=1e-4)


@pytest.mark.parametrize("unweighted", [1, 6])
def test_robust_fit_keeps_a_shell_that_no_tensor_explains(rng, unweighted):
    shells = scheme(30, unweighted, 1000), scheme(30, 0, 2500)
    table, tensors = [np.concatenate(part) for part in zip(*shells, strict=True)], fibres(rng, (10, 10, 2))
    signal = rician(rng, (signal_of(tensors / 3, *table) + signal_of(2 * tensors, *table)) / 2, 50)
    plain, robust = (fit_tensors(DWI(signal, *table), robust=mode) for mode in (False, True))
    assert not robust.spoilt.any()
    assert_allclose(np.median(robust.s0), np.median(plain.s0), rtol=0.01)
