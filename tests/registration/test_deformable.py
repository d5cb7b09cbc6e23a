import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import PlainAffine
from scipy import ndimage
from tensor_fields import affine
from warped import AFFINE, GRID, RADII, Bend, error, head, numbers

from geodesica import imaging
from geodesica._progress import listening
from geodesica.imaging import Field, resample
from geodesica.imaging.deformation import grid_positions
from geodesica.io import read_dwi, read_image
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, BuresWasserstein, Euclidean, LogCholesky, LogEuclidean
from geodesica.registration import NoMatchError, build_template, register_deformable
from geodesica.registration.warp_fit import Lattice, Source, Warp, box_around
from geodesica.registration.warp_images import WarpImage

BEND = Bend(0, 3, affine([1.05, 0.95, 1], 0.05, (0.1, -0.05, 0.15)))
SOURCE, TARGET = head(noise=0.1, seed=1), head(BEND, noise=0.1, seed=2)
METRICS = [None, *(kind(SPD(3)) for kind in (LogEuclidean, Euclidean, BuresWasserstein, LogCholesky, PlainAffine))]


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: type(metric).__name__)
def test_a_known_warp_is_recovered(metric):
    found = register_deformable(SOURCE, TARGET, metric)
    assert error(found, BEND, TARGET) < 0.6
    assert found.jacobian_determinant().min() > 0.3


def test_scalar_images_of_another_gain_and_bias():
    shading = 700 * (1 + grid_positions(GRID)[..., 0] / 100)
    target = Field(numbers(TARGET).values * shading, AFFINE)
    shares = []
    with listening(lambda task, share: shares.append(share)):
        assert error(register_deformable(numbers(SOURCE), target), BEND, target) < 1.2
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_directions_alone_are_enough():
    """No map of FA or MD shows anything here."""

    def cylinders(field):
        axes = np.linalg.eigh(field.values)[1][..., -1]
        return Field(0.3 * np.eye(3) + axes[..., None] * axes[..., None, :], AFFINE, field.mask)

    assert error(register_deformable(cylinders(SOURCE), cylinders(TARGET)), BEND, TARGET) < 0.8


def test_any_pose_on_another_grid():
    pose = affine([1, 1, 1], turn=(1.2, -1.5, 0.4)) + np.outer([80, -40, 30, 0], [0, 0, 0, 1])
    grid = Field(
        np.zeros((28, 28, 18)),
        np.linalg.inv(pose) @ (np.diag([2.5, 2.5, 3.5, 1]) - np.outer([34, 34, 30, 0], [0, 0, 0, 1])),
    )
    target = head(bend := Bend(1, 2, pose), grid, noise=0.1)
    for init in None, np.linalg.inv(pose):
        assert error(register_deformable(SOURCE, target, init=init), bend, target) < 0.6


def test_noise_alone_warps_nothing():
    assert error(register_deformable(SOURCE, head(noise=0.1, seed=3)), Bend(), SOURCE) < 0.3


def test_the_forces_are_the_derivatives_of_the_cost(rng):
    """They include the turn of the tensors, the outlines, and the barrier against folds."""
    moving = WarpImage(SOURCE, None, "source")
    lattice = Lattice(box_around(moving.positions, 6), 5, moving.size)
    source, target = (
        Source(moving, lattice),
        Source(WarpImage(TARGET, None, "", moving), lattice).moved(Warp(np.eye(4))),
    )
    shifts = Warp(np.eye(4), rng.normal(0, 0.15, (3, 4, 4, 4))).shifts(lattice.shares)
    change = rng.normal(0, 1e-6, shifts.shape)
    ahead, behind = (source.misfit(BEND.matrix, shifts + c, target, (3.0, 1.0, 2.0))[0] for c in (change, -change))
    forces = source.misfit(BEND.matrix, shifts, target, (3.0, 1.0, 2.0))[1]
    assert_allclose(np.vdot(forces, change), (ahead - behind) / 2, rtol=5e-3)


@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), LogCholesky(SPD(3))], ids=repr)
def test_the_last_step_follows_the_metric_and_not_its_chart(metric, rng):
    image = WarpImage(SOURCE, metric, "source")
    own, others, change = rng.normal(0, 0.6, (3, 50, 6))

    def squares(features):
        return metric.squared_dist(image.points(features), image.points(others))

    slopes = (squares(own + 1e-6 * change) - squares(own - 1e-6 * change)) / 2e-6
    ours = np.vecdot(own - image.aims(own, others), change)
    assert_allclose(ours * np.median(slopes / ours), slopes, atol=1e-3 * abs(slopes).max())


def _mirrored(field):
    return Field(field.values * np.outer([-1, 1, 1], [-1, 1, 1]), AFFINE, field.mask)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (head(anatomy=1), TARGET, "correlation"),
        (numbers(head(anatomy=3)), numbers(TARGET), "correlation"),
        (head(anatomy=2, noise=2), TARGET, "correlation"),
        (_mirrored(SOURCE), TARGET, "flipped or swapped axes"),
    ],
)
def test_what_cannot_be_aligned_is_an_error(source, target, message):
    with pytest.raises(NoMatchError, match=message):
        register_deformable(source, target)


def test_refusals():
    for source, message in [
        (numbers(SOURCE), "Register tensors to tensors"),
        (Field(SOURCE.values[:, :, 9:11], AFFINE), "too small"),
        (Field(np.broadcast_to(np.eye(3), SOURCE.values.shape), AFFINE), "constant"),
        (SOURCE.values, "Field"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            register_deformable(source, TARGET)
    with pytest.raises(ValueError, match="at least two"):
        build_template([SOURCE])


def test_two_real_heads_and_one_head_twice(shared_data):
    canon, ortho, axis = (
        imaging.fit_tensors(read_dwi(f"{path}.nii.gz"), read_image(f"{path}_mask.nii.gz"))
        for path in (shared_data / "dwi" / name for name in ("canon_9000", "prisma_ortho", "prisma_axis"))
    )
    moved = resample(canon, ortho, register_deformable(canon, ortho))
    both, (ours, theirs) = moved.mask & ortho.mask, map(imaging.fractional_anisotropy, (moved, ortho))
    a, b = (np.linalg.eigh(field.values[both & (theirs > 0.4)])[1][..., -1] for field in (moved, ortho))
    assert np.median(abs(np.vecdot(a, b))) > np.cos(np.radians(17))
    assert np.corrcoef(ours[both], theirs[both])[0, 1] > 0.65
    volumes = register_deformable(axis, ortho).jacobian_determinant()[theirs > 0.3]
    assert np.log(volumes).std() < 0.1


@pytest.fixture(scope="module")
def study():
    """Every other subject has a lesion, and age bends the head."""
    ages, ageing = np.array([-3, -3, 1, 1, 3, 3, -1, -1, 2, 2, -2, -2]) / 3, Bend(99, 2)

    class Subject(Bend):
        def __init__(self, seed):
            super().__init__(seed, 1.5)
            own, shared = self.waves, ageing.waves
            own.weights = np.vstack([own.weights, ages[seed] * ageing.size / self.size * shared.weights])
            own.waves, own.phases = np.vstack([own.waves, shared.waves]), np.append(own.phases, shared.phases)

    bends = list(map(Subject, range(len(ages))))
    fields = [head(bend, noise=0.1, seed=k, lesion=0.4 * (k % 2)) for k, bend in enumerate(bends)]
    return fields, bends, ages, build_template(fields)


def test_a_template_pairs_the_same_anatomy_at_its_mean_place(study):
    _, bends, _, (template, deformations, likeness) = study
    here = template.to_world(np.argwhere(ndimage.binary_erosion(template.mask, iterations=2)))
    places = np.array([warp.apply_inverse(here) for warp in deformations])
    anatomy = np.array([bend(there) for bend, there in zip(bends, places, strict=True)])
    assert np.sqrt(anatomy.var(axis=0).sum(axis=1).mean()) < 0.5
    assert abs(places.mean(axis=0) - here).max() < 0.2
    assert likeness.min() > 0.9


def test_a_lesion_is_found_where_it_lies_and_nowhere_else(study):
    fields, _, ages, (template, deformations, _) = study
    aligned = [resample(field, template, warp) for field, warp in zip(fields, deformations, strict=True)]
    patient, radius = np.arange(len(fields)) % 2, np.linalg.norm(grid_positions(template), axis=-1)
    options = {"metric": LogEuclidean(SPD(3)), "n_permutations": 99, "random_state": 0}
    found = imaging.regression_test(aligned, patient, ages, **options).significant()
    assert found[radius < 6].mean() > 0.8
    assert not found[radius > 12].any()
    before, after = (
        imaging.regression_test(some, ages, patient, **options).significant() for some in (fields, aligned)
    )
    assert after.sum() < 5 < 50 < before.sum()  # a shape that follows the covariate leaves a trace at most


def test_a_template_favours_no_subject():
    sizes = [0.9, 1.0, 1.1]
    fields = [numbers(head(Bend(k, 1, np.diag([*[1 / size] * 3, 1])), noise=0.05)) for k, size in enumerate(sizes)]
    forward, backward = build_template(fields), build_template(fields[::-1])
    assert_allclose(forward.template.values, backward.template.values, atol=1e-3)
    inside = np.linalg.norm(grid_positions(GRID) / RADII, axis=-1) < 0.8
    assert_allclose([warp.jacobian_determinant()[inside].mean() ** (-1 / 3) for warp in forward[1]], sizes, atol=0.04)


def test_a_template_names_the_stranger():
    with pytest.raises(NoMatchError, match=r"^stranger cannot be aligned"):
        build_template({"a": SOURCE, "stranger": head(anatomy=1), "b": TARGET, "c": head(Bend(2, 2))})
