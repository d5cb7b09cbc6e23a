import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs
from plain import PlainAffine, scattered_spd
from scipy import ndimage
from tensor_fields import METRICS, MIXING, TENSORS, affine, crossing, fibres, scattered, with_noise
from threadpoolctl import threadpool_limits

from geodesica import _progress
from geodesica.imaging import Field, anisotropic_filter, anisotropic_settings, gaussian_filter, harmonic_filter
from geodesica.manifolds import SPD

FILTERS = [partial(gaussian_filter, sigma=0.4), partial(harmonic_filter, time=0.3), anisotropic_filter]
each_filter = pytest.mark.parametrize("smooth", FILTERS, ids=["gaussian", "harmonic", "anisotropic"])


def rms(a, b, metric=TENSORS):
    return np.sqrt(metric.squared_dist(a, b).mean())


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_the_gaussian_filter_takes_true_means(metric, rng):
    mask = rng.random((5, 4, 2)) < 0.8
    field = Field(scattered(metric, mask.shape, rng), affine([1, -2, 3]), mask)
    cells = np.argwhere(mask)
    offsets = cells[:, None] - cells
    weights = np.exp(-0.5 * np.square(offsets * [1, 2, 3]).sum(axis=-1)) * (abs(offsets) <= [3, 2, 1]).all(axis=-1)
    expected = metric.mean(field.values[mask][:, None], weights)
    assert metric.dist(gaussian_filter(field, 1, metric=metric).values[mask], expected).max() < 2e-7


@needs("pyriemann")
def test_the_gaussian_filter_agrees_with_pyriemann(brain_tensors):
    from pyriemann.geometry.mean import mean_riemann

    field = Field(brain_tensors.reshape(10, 10, 10, 3, 3), np.diag([2, 2, 2, 1]))
    weights = np.exp(-0.5 * np.square(np.indices((7, 7, 7)) - 3).sum(axis=0))
    mask = field.mask[1:8, 1:8, 1:8]
    expected = mean_riemann(field.values[1:8, 1:8, 1:8][mask], sample_weight=weights[mask], tol=1e-10, maxiter=200)
    assert TENSORS.dist(gaussian_filter(field, 2).values[4, 4, 4], expected) < 1e-6


def test_numbers_are_filtered_as_in_scipy(rng):
    values, steps = rng.normal(size=(12, 9, 1)), np.array([1, 2, 3])
    blur = partial(ndimage.gaussian_filter, sigma=1.5 / steps, truncate=2, mode="constant")
    found = gaussian_filter(Field(values, affine(steps)), 1.5, 2).values
    assert_allclose(found, blur(values) / blur(np.ones_like(values)), atol=1e-12)


@pytest.mark.parametrize("sigma", [0.1, 0.7, 30])
def test_numbers_in_a_mask_are_averaged_over_it(sigma, rng):
    values, mask = np.asfortranarray(rng.normal(size=(7, 1, 9))), rng.random((7, 1, 9)) < 0.6
    blur = partial(ndimage.gaussian_filter, sigma=sigma, truncate=3, mode="constant")
    found = gaussian_filter(Field(np.where(mask, values, np.nan)), sigma)
    assert_array_equal(found.mask, mask)
    assert_allclose(found.values[mask], blur(values * mask)[mask] / blur(1.0 * mask)[mask], atol=1e-12)
    assert not found.values[~mask].any()


@pytest.mark.parametrize("shape", [(25, 21, 17), (25, 21, 1), (1, 21, 1)])
@pytest.mark.parametrize("shear", [0, 0.6])
def test_an_impulse_spreads_evenly_in_the_world(shape, shear):
    impulse = np.zeros(shape)
    impulse[tuple(np.array(shape) // 2)] = 1
    field = Field(impulse, affine([1.2, -1, 1.5], shear))
    offsets = field.to_world(np.indices(shape).reshape(3, -1).T) - field.to_world(np.array(shape) // 2)
    along_grid = np.linalg.pinv(offsets) @ offsets
    for result in harmonic_filter(field, 0.72), gaussian_filter(field, 1.2, 4):
        assert_allclose((offsets.T * result.values.ravel()) @ offsets, 1.44 * along_grid, atol=2e-3)


def test_the_heat_equation_follows_its_exact_solution():
    """Along one geodesic the equation is linear, and a cosine decays."""
    wave = np.cos(np.pi * (np.arange(30) + 0.5) / 30).reshape(1, -1, 1)
    a, b = SPD(3).random_point(2, 0)
    result = harmonic_filter(Field(TENSORS.geodesic(a, b, wave), affine([1, 2, 1])), 100)
    assert rms(result.values, TENSORS.geodesic(a, b, wave * np.exp(-100 * (np.pi / 60) ** 2))) < 1e-3


@pytest.mark.parametrize("metric", [TENSORS, PlainAffine(SPD(3))], ids=repr)
def test_steps_do_not_overshoot_under_strong_curvature(metric):
    """A voxel beside the long geodesic between its neighbours is pulled onto it, and hard."""
    ends, aside = np.diag(np.exp([9.0, -9, 0])), np.array([[1, 0.1, 0], [0.1, 1, 0], [0, 0, 1]])
    line = Field(np.reshape([ends, aside, np.linalg.inv(ends)], (3, 1, 1, 3, 3)))
    assert TENSORS.dist(harmonic_filter(line, 4 / 3, metric).values[1, 0, 0], np.eye(3)) < 0.05


@each_filter
def test_filters_commute_with_congruence(smooth, rng):
    values, mask = with_noise(crossing((8, 7, 4)), 0.3, rng), rng.random((8, 7, 4)) < 0.9
    before = smooth(Field(MIXING @ values @ MIXING.T, mask=mask)).values[mask]
    assert TENSORS.dist(before, MIXING @ smooth(Field(values, mask=mask)).values[mask] @ MIXING.T).max() < 1e-7


@each_filter
def test_a_plain_metric_gives_the_same_field(smooth, rng):
    field = Field(with_noise(crossing((6, 5, 3)), 0.15, rng), affine([1, 0.8, 1], 0.3))
    assert rms(smooth(field, metric=PlainAffine(SPD(3))).values, smooth(field).values) < 1e-6


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_diffusion_evens_out_any_points(metric, rng):
    field = Field(scattered(metric, (6, 5, 2), rng))
    mean = metric.mean(field.values[field.mask])
    for result in harmonic_filter(field, 2, metric), anisotropic_filter(field, metric=metric):
        assert rms(result.values, mean, metric) < 0.5 * rms(field.values, mean, metric)


@each_filter
def test_voxels_outside_the_mask_have_no_effect(smooth, rng):
    values = with_noise(crossing((7, 6, 3)), 0.15, rng)
    expected = smooth(Field(values[:5]))
    values[5], values[6] = np.nan, 0
    values.setflags(write=False)
    result = smooth(Field(values))
    assert_array_equal(result.mask[:, 0, 0], np.arange(7) < 5)
    assert_allclose(result.values[:5], expected.values, atol=1e-12)
    assert_allclose(smooth(Field(values[:1, :1, :1])).values, values[:1, :1, :1], rtol=1e-12)


@pytest.mark.parametrize(("shape", "steps"), [((20, 20, 12), [2, 2, 2]), ((48, 48, 1), [1, 1, 5])])
def test_the_anisotropic_filter_cuts_the_error_sixfold(shape, steps, rng):
    clean = crossing(shape)
    noisy = with_noise(clean, 0.15, rng)
    assert rms(anisotropic_filter(Field(noisy, affine(steps))).values, clean) < rms(noisy, clean) / 6
    assert rms(anisotropic_filter(Field(clean, affine(steps))).values, clean) < 1e-3


@pytest.mark.parametrize("blur", [0.6, 1, (0.8, 0.8, 0)])
def test_correlated_noise_is_filtered_as_well_as_by_hand(blur, rng):
    clean = crossing((28, 28, 6))
    noise = ndimage.gaussian_filter(rng.normal(size=(28, 28, 6, 6)), blur, mode="wrap", axes=(0, 1, 2))
    noisy = Field(TENSORS.chart(clean).from_coords(0.1 * noise / noise.std()))
    by_hand = rms(anisotropic_filter(noisy, 8, 0.6).values, clean)
    assert rms(anisotropic_filter(noisy).values, clean) < 1.2 * by_hand < 0.6 * rms(noisy.values, clean)


def test_settings_repeat_the_default_on_a_block_with_overlap(rng):
    values = with_noise(fibres(0.05 * np.indices((60, 5, 4))[0]), 0.1, rng)
    settings = anisotropic_settings(Field(values))
    reach = round(9 * settings.time)
    assert 0 < reach < 40
    block = anisotropic_filter(Field(values[: 20 + reach]), *settings)
    assert rms(block.values[:20], anisotropic_filter(Field(values)).values[:20]) < 1e-10


@needs("dipy")
def test_a_brain_keeps_its_anatomy_and_comes_nearer_to_a_second_scan(shared_data):
    from dipy.reconst.dti import fractional_anisotropy

    from geodesica.imaging import resample
    from geodesica.io import read_tensors

    first, second = (read_tensors(shared_data / f"tensors/fsl_{n}_tensor.nii.gz", "fsl") for n in ("ortho", "axis"))
    second, filtered = resample(second, first), anisotropic_filter(first)
    raw, smooth, other = (field.values[first.mask & second.mask] for field in (first, filtered, second))
    assert np.corrcoef(fractional_anisotropy(np.linalg.eigvalsh([raw, smooth])))[0, 1] > 0.95
    assert np.median(TENSORS.dist(smooth, other)) < 0.85 * np.median(TENSORS.dist(raw, other))


@each_filter
def test_memory_threads_and_progress(smooth, rng):
    field, shares = Field(scattered_spd(rng, 30**3, 3, 0.1).reshape(30, 30, 30, 3, 3)), []
    smooth = partial(smooth, time=0.5) if smooth is anisotropic_filter else smooth
    with threadpool_limits(1), _progress.listening(lambda _, share: shares.append(share)):
        serial = smooth(field)
    tracemalloc.start()
    with threadpool_limits(4):
        threaded = smooth(field)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * field.values.nbytes
    assert_array_equal(serial.values, threaded.values)
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda field: gaussian_filter(field, -1), "sigma"),
        (lambda field: gaussian_filter(field, 1, np.nan), "truncate"),
        (lambda field: gaussian_filter(field.values, 1), "must be a Field"),
        (lambda field: harmonic_filter(field, 1e12), "squared world units"),
        (lambda field: harmonic_filter(field, 1, "affine"), "RiemannianMetric"),
        (lambda field: anisotropic_filter(field, edge_scale=-1), "edge_scale"),
        (lambda field: anisotropic_filter(Field(field.values[..., 0])), "Pass a metric"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Field(crossing((3, 3, 1))))
