import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from phantoms import add_noise, cylinders
from plain import PlainRound, PlainSphere
from scipy.ndimage import gaussian_filter

from geodesica.imaging import Field, atlas, group_test
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

da = optional("dask.array")

METRIC = AffineInvariant(SPD(3))


def subjects(rng, count, clean, noise=0.15):
    return [Field(add_noise(clean, noise, rng)) for _ in range(count)]


def test_atlas_uses_the_subjects_that_have_each_voxel():
    sizes = np.array([[1, 1, 1, 0], [4, 16, 0, 0], [16, 0, np.nan, 0]])
    fields = [Field(row[:, None, None, None, None] * np.eye(3), np.diag([2, 2, 3, 1])) for row in sizes]
    mean, variance, count = atlas(iter(fields))
    assert_array_equal(count.ravel(), [3, 2, 1, 0])
    assert_array_equal(mean.mask.ravel(), [True, True, False, False])
    assert_allclose(mean.values[mean.mask], [4 * np.eye(3)] * 2, atol=1e-12)
    assert_allclose(variance.ravel(), np.array([2, 3, 0, 0]) * np.log(4) ** 2)
    assert_array_equal(mean.affine, fields[0].affine)
    assert atlas(fields, coverage=0.3).mean.mask.sum() == 3


def test_images_of_numbers(rng):
    values = rng.normal(size=(16, 3, 2, 2))
    values[8:, 1, 0, 1] += 9
    mean, variance, _ = atlas(map(Field, values))
    assert_allclose([mean.values, variance], [values.mean(axis=0), values.var(axis=0)])
    assert_allclose(atlas(Field(da.from_array(each, 2)) for each in values).mean.values, mean.values)
    result = group_test(map(Field, values[:8]), map(Field, values[8:]), random_state=0)
    assert np.argwhere(result.significant(0.01)).tolist() == [[1, 0, 1]]


def test_atlas_over_many_blocks(rng):
    values = SPD(3).random_point(4 * 24**3, rng).reshape(4, 24, 24, 24, 3, 3)
    assert_allclose(atlas(map(Field, values)).mean.values, METRIC.mean(values), atol=1e-9)


def test_a_plain_metric(rng):
    arrows = np.array([0, 0, 1]) + rng.normal(scale=0.05, size=(16, 3, 2, 1, 3))
    arrows[8:, 0, 0, 0, 0] += 0.5
    fields, metric = [Field(PlainSphere().projection(each)) for each in arrows], PlainRound(PlainSphere())
    assert_allclose(atlas(fields[:8], metric=metric).mean.values, np.tile([0, 0, 1], (3, 2, 1, 1)), atol=0.06)
    result = group_test(fields[:8], fields[8:], metric=metric, random_state=0)
    assert np.argwhere(result.significant(0.01)).tolist() == [[0, 0, 0]]
    assert_allclose(result.distance[0, 0, 0], np.arctan(0.5), atol=0.06)


@pytest.mark.parametrize(("first", "second", "blur", "missing"), [(5, 5, 0, 0), (4, 10, 1, 0.08)])
def test_family_wise_false_alarms(rng, first, second, blur, missing):
    runs, shape = 200, (4, 3, 1)
    noise = gaussian_filter(rng.standard_t(5, size=(runs, first + second, *shape, 3, 3)), blur, axes=(2, 3))
    noise += noise.mT
    values = METRIC.exp(0.2 * noise / noise.std(), np.eye(3))
    alarms = 0
    for cohort in values:
        fields = [Field(each, mask=rng.random(shape) >= missing) for each in cohort]
        alarms += group_test(fields[:first], fields[first:], n_permutations=99, random_state=rng).significant().any()
    assert 0.01 <= alarms / runs <= 0.075  # the stricter of two kinds of draw is cautious in small groups


def test_a_turn_of_the_fibres_is_found_though_fa_is_the_same(rng):
    changed = np.pad(np.ones((3, 3, 3), bool), ((2, 5), (2, 5), (1, 2)))
    angles = np.radians(12) * changed
    turned = cylinders(np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1))
    a, b = subjects(rng, 20, np.broadcast_to(turned[0, 0, 0], turned.shape)), subjects(rng, 20, turned)
    b[0] = Field(b[0].values, mask=~changed)
    result = group_test(a, b, random_state=0)
    assert result.significant()[changed].mean() > 0.8
    assert result.significant()[~changed].sum() <= 1
    assert_allclose(result.distance[changed].mean(), METRIC.dist(turned[0, 0, 0], turned[2, 2, 2]), rtol=0.15)


def test_a_voxel_gives_the_same_in_any_unit(rng):
    a, b = (add_noise(np.tile(size * np.eye(3), (5, 1, 1)), 0.2, rng) for size in (1, 1.25))
    results = [
        group_test(*([Field(unit * tensor[None, None, None]) for tensor in group] for group in (a, b)))
        for unit in (1, 1e-20)
    ]
    assert_allclose(results[0][:3], results[1][:3], rtol=1e-3)
    assert 0.01 < results[0].pvalue.item() < 1


def test_identical_subjects_do_not_differ():
    field = Field(SPD(3).random_point(8, 0).reshape(2, 2, 2, 3, 3))
    assert (group_test([field] * 4, [field] * 5).pvalue == 1).all()


def test_bad_input():
    values = SPD(3).random_point(8, 0).reshape(2, 2, 2, 3, 3)
    field, half = Field(values), np.indices((2, 2, 2))[0] == 0
    for call, message in [
        (lambda: atlas([]), "one Field for each subject"),
        (lambda: atlas(field), "one Field for each subject"),
        (lambda: atlas([field, Field(values[:1])]), r"fields\[1\] is on another grid"),
        (lambda: atlas([field, Field(0 * values)]), r"fields\[1\]: The field has no usable voxel"),
        (lambda: atlas([Field(values, mask=half), Field(values, mask=~half)], coverage=1), "No voxel is usable"),
        (lambda: atlas([field], coverage=50), "share"),
        (lambda: group_test([field] * 2, [field, Field(values, np.diag([-1, 1, 1, 1]))]), r"b\[1\] is on another"),
        (lambda: group_test([field], [field] * 3), "3 independent samples in each set"),
        (lambda: group_test([field] * 3, [field] * 3, n_permutations=10**9), "limited"),
        (lambda: group_test([field] * 3, [field] * 3).significant(5), "probability"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_small_groups_find_a_clear_gap(rng):
    coords = rng.normal(0, 0.1, (16, 10, 10, 2, 6))
    coords[:8, 0, :, :, 0] += 0.45
    fields = [Field(values) for values in AffineInvariant(SPD(3)).chart(np.eye(3)).from_coords(coords)]
    found = group_test(fields[:8], fields[8:], n_permutations=199, random_state=0).significant()
    assert found[0].mean() > 0.9
    assert found[1:].sum() <= 1
