import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phantoms import BUNDLES, add_noise, arc, bundle, cylinders, dice, ventricles
from plain import PlainRound, PlainSphere
from scipy.ndimage import gaussian_filter

from geodesica import imaging
from geodesica.imaging import Field, color_fa, fractional_anisotropy, segment
from geodesica.imaging.surface import area_weights, best_region
from geodesica.io import read_dwi, read_tensors
from geodesica.manifolds import SPD, from_rotvec
from geodesica.metrics import AffineInvariant

MODELS = ["gaussian", "distance"]


@pytest.mark.parametrize("name", BUNDLES)
def test_bundles_are_found_from_a_small_seed(name):
    field, truth, seed = bundle(*BUNDLES[name], seed=11)
    assert seed.sum() <= 7
    for model in MODELS if name in ("half ring", "Y") else MODELS[:1]:
        assert dice(segment(field, seed, model), truth) >= 0.97


@pytest.mark.parametrize("noise_seed", [0, 1])
def test_both_arms_of_a_fork_are_found(noise_seed):
    field, truth, seed = bundle(*BUNDLES["Y"], seed=noise_seed)
    assert dice(segment(field, seed), truth) >= 0.97


def test_a_faint_ring_in_one_slice_is_mostly_closed():
    rings = (bundle(*BUNDLES["ring in one slice"], 0.9e-3 * np.eye(3), across=0.7e-3, seed=k) for k in range(5))
    assert np.mean([dice(segment(field, seed), truth) for field, truth, seed in rings]) >= 0.85


def test_a_tight_ring_that_fills_the_field_is_no_texture():
    field, truth, seed = bundle([arc(5, 2 * np.pi, (7.5, 7.5, 1.5))], 3.2, (16, 16, 4))
    assert truth.mean() > 0.7
    assert dice(segment(field, seed), truth) >= 0.97


def test_a_faint_bundle_is_followed_round_its_turn():
    field, truth, seed = bundle(*BUNDLES["half ring"][:2], (36, 20, 11), 0.9e-3 * np.eye(3), across=0.7e-3)
    assert dice(segment(field, seed), truth) >= 0.95


@pytest.mark.parametrize("model", MODELS)
def test_a_bundle_does_not_leak_into_either_of_two_tissues(model):
    tissues = np.where(np.arange(36) < 18, 0.7e-3, 2.5e-3).reshape(-1, 1, 1, 1, 1) * np.eye(3)
    field, truth, seed = bundle(*BUNDLES["half ring"][:2], (36, 20, 11), tissues)
    assert dice(segment(field, seed, model), truth) >= 0.97


def test_an_image_of_numbers_with_three_tissues(rng):
    tissue = np.indices((12, 12, 6))[0] // 5
    seed = np.zeros(tissue.shape, bool)
    seed[2, 5, 3] = True
    assert_array_equal(segment(Field(tissue**2 + rng.normal(0, 0.1, tissue.shape)), seed), tissue == 0)


@pytest.mark.parametrize("model", MODELS)
def test_ventricles(shared_data, model):
    field, truth, seed = ventricles(shared_data)
    assert dice(segment(field, seed, model), truth) >= 0.65


def voxel_at(field, position):
    seed = np.zeros(field.shape, bool)
    seed[*np.rint(field.to_voxel(position)).astype(int)] = True
    return seed


def test_real_bundles_repeat_and_do_not_leak(shared_data):
    scans = [read_tensors(shared_data / f"tensors/fsl_{name}_tensor.nii.gz", "fsl") for name in ("ortho", "axis")]
    # A place, the axis of the fibres, and bounds in ml: corpus callosum, internal capsule and cingulum.
    for place, axis, least, most in ([0, -6, -20], 0, 10, 25), ([-21, 18, -17], 2, 4, 15), ([9, 21, 1], 1, 0.7, 3):
        volumes = []
        for field in scans:
            region = segment(field, voxel_at(field, place))
            volumes.append(region.sum() * field.voxel_size.prod() / 1e3)
            assert np.mean(color_fa(field.values[region]).argmax(axis=1) == axis) > 0.6
        assert least < min(volumes) <= max(volumes) < min(most, 1.5 * min(volumes))
    splenium, forceps, genu = (
        segment(field, voxel_at(field, at)) for at in ([0, -6, -20], [-18, -15, -19], [3, 49, -12])
    )
    assert min(dice(splenium, forceps), dice(splenium, genu)) > 0.9


def test_air_that_is_filled_with_one_tensor_is_left_out(shared_data):
    field = read_tensors(shared_data / "tensors/fsl_ortho_tensor.nii.gz", "fsl")
    filled = Field(np.where(field.mask[..., None, None], field.values, 7e-4 * np.eye(3)), field.affine)
    seed = voxel_at(field, [0, -6, -20])
    assert_array_equal(segment(filled, seed), segment(field, seed))


def test_the_corpus_callosum_holds_together_across_thick_slices(shared_data):
    field = imaging.fit_tensors(read_dwi(shared_data / "dwi/dec_HFS.nii.gz"), check=False)
    region = segment(field, voxel_at(field, field.to_world([63, 54, 13])))  # the splenium
    assert region[63, 87, 13]  # the genu
    assert region.sum() * field.voxel_size.prod() < 25_000


def test_the_corpus_callosum_does_not_leak_in_a_map_of_anisotropy(shared_data):
    field = read_tensors(shared_data / "tensors/fsl_ortho_tensor.nii.gz", "fsl")
    region = segment(Field(fractional_anisotropy(field), field.affine, field.mask), voxel_at(field, [0, -6, -20]))
    assert 4_000 < region.sum() * field.voxel_size.prod() < 25_000


def test_touching_bundles_are_told_apart_in_a_texture(rng):
    x, y, z = np.indices((32, 32, 20))
    thick, thin = (abs(y - 16) < 4) & (abs(z - 8) < 2), (abs(x - 16) < 2) & (z == 10)
    waves = gaussian_filter(rng.normal(size=(*x.shape, 7)), (1.5, 1.5, 1.5, 0), mode="wrap")
    waves /= waves.std()
    coords = 0.07 * waves[..., :6] * np.exp(0.6 * waves[..., 6:]) + rng.normal(0, 0.02, (*x.shape, 6))
    clean = np.tile(0.7e-3 * np.eye(3), (*x.shape, 1, 1))
    clean[thick], clean[thin] = cylinders([1, 0, 0]), cylinders([0, 1, 0], 1.4e-3, 0.4e-3)
    field = Field(AffineInvariant(SPD(3)).chart(clean).from_coords(coords))
    for truth, place in (thick, [3, 15, 8]), (thick, [16, 16, 9]), (thin, [16, 16, 10]):
        assert dice(segment(field, voxel_at(field, place)), truth) > 0.9


def test_correlated_noise_is_no_texture():
    field, truth, seed = bundle(*BUNDLES["half ring"])
    assert dice(segment(imaging.gaussian_filter(field, 0.8), seed), truth) >= 0.95


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("cut", [3, 8, 13])
def test_a_structure_may_fill_any_share_of_the_field(rng, cut, noise):
    truth = np.indices((16, 12, 8))[0] < cut
    field = Field(add_noise(cylinders(np.where(truth[..., None], [1, 0, 0], [0, 1, 0])), noise, rng))
    seed = np.zeros_like(truth)
    seed[1, 5, 4] = True
    assert dice(segment(field, seed), truth) > 0.99


def test_only_usable_voxels_connected_to_a_seed_are_kept(rng):
    x, y, _ = np.indices((20, 12, 6))
    near, far = (abs(x - 4) < 3) & (y < 8), (abs(x - 14) < 3) & (y < 8)
    values = add_noise(np.where((near | far)[..., None, None], cylinders([0, 1, 0]), 0.7e-3 * np.eye(3)), 0.1, rng)
    values[4, 5, 3] = np.nan
    field = Field(values)
    assert_array_equal(segment(field, (x == 4) & (y == 2)), near & field.mask)
    assert_array_equal(segment(field, (x % 10 == 4) & (y == 2)), (near | far) & field.mask)


def test_units_axes_and_voxel_order_do_not_matter():
    field, _, seed = bundle(*BUNDLES["half ring, thick slices"])
    region, turn = segment(field, seed), from_rotvec([0.4, -0.9, 0.2])
    affine = np.eye(4)
    affine[:3, :3] = 1e-3 * turn @ field.affine[:3, [2, 0, 1]] * [1, -1, 1]
    moved = Field(np.moveaxis(1e-9 * turn @ field.values[::-1] @ turn.T, 2, 0), affine)
    assert dice(segment(moved, np.moveaxis(seed[::-1], 2, 0)), np.moveaxis(region[::-1], 2, 0)) > 0.995


def test_a_plain_metric_on_directions(rng):
    truth = np.linalg.norm(np.moveaxis(np.indices((16, 16, 1)), 0, -1) - [8, 8, 0], axis=-1) < 5
    arrows = np.where(truth[..., None], [1, 0, 0], [0, 1, 0]) + rng.normal(scale=0.2, size=(*truth.shape, 3))
    seed = np.zeros_like(truth)
    seed[8, 8] = True
    assert dice(segment(Field(PlainSphere().projection(arrows)), seed, metric=PlainRound(PlainSphere())), truth) > 0.98


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 1.2, 2.5)])
def test_cut_edges_measure_the_area_of_a_sphere(sizes):
    ball = np.linalg.norm((np.moveaxis(np.indices((45, 45, 45)), 0, -1) - 22.2) * sizes, axis=-1) < 20
    offsets, areas = area_weights(np.diag(sizes), ball.shape)
    cut = [np.sum(ball & ~np.roll(ball, offset, (0, 1, 2))) for offset in offsets]
    assert_allclose(areas @ cut * np.prod(sizes) ** (2 / 3), 4 * np.pi * 20**2, rtol=0.05)


def test_the_cut_is_the_best_of_all_regions(rng):
    free = np.pad(np.ones((2, 2, 2), bool), 1)
    held = ~free & (rng.random(free.shape) < 0.5)
    offsets, costs = area_weights(np.eye(3), free.shape)
    choices = np.array(list(itertools.product([False, True], repeat=8)))
    regions = np.tile(held, (len(choices), 1, 1, 1))
    regions[:, free] = choices
    areas = np.zeros(len(choices))
    for offset, cost in zip(offsets, costs, strict=True):
        counted = free | np.roll(free, offset, (0, 1, 2))
        areas += cost * np.sum(regions & ~np.roll(regions, offset, (1, 2, 3)) & counted, axis=(1, 2, 3))
    for gains in rng.normal(size=(10, 8)):
        best = regions[np.argmax(choices @ gains - areas)]
        assert_array_equal(best_region(gains, free, held, np.ones_like(free), offsets, costs), best)


@pytest.mark.parametrize(
    ("seed", "options", "message"),
    [
        ([0, 0, 0], {}, "is empty"),
        ([0, 0, 1], {}, "outside the field's mask"),
        ([1, 1, 0], {}, "every usable voxel"),
        ([1, 0], {}, "shape"),
        ([1, 0, 0], {"model": "snake"}, "'gaussian' or 'distance'"),
        ([1, 0, 0], {"smoothness": -1}, "positive"),
    ],
)
def test_bad_input(seed, options, message):
    field = Field(np.array([[[np.eye(3), 2 * np.eye(3), np.zeros((3, 3))]]]))
    with pytest.raises(ValueError, match=message):
        segment(field, np.array([[seed]]), **options)


def test_a_constant_field_has_no_surface_to_move_to():
    seed = np.pad([[[True]]], 3)
    assert_array_equal(segment(Field(np.broadcast_to(np.eye(3), (7, 7, 7, 3, 3))), seed), seed)
