import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from phantoms import cylinders

from geodesica.imaging import Field, color_fa, fractional_anisotropy, geodesic_anisotropy, mean_diffusivity
from geodesica.manifolds import SPD, from_rotvec
from geodesica.metrics import AffineInvariant
from geodesica.plot import Slice


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
def test_maps_match_dipy_in_any_unit(brain_tensors, unit):
    from dipy.reconst import dti

    values, vectors = dti.decompose_tensor(brain_tensors)
    fa, tensors = dti.fractional_anisotropy(values), unit * brain_tensors
    distinct = values[:, 0] > 1.001 * values[:, 1]
    assert_allclose(fractional_anisotropy(tensors), fa, atol=1e-10)
    assert_allclose(mean_diffusivity(tensors), unit * dti.mean_diffusivity(values))
    assert_allclose(geodesic_anisotropy(tensors), dti.geodesic_anisotropy(values), atol=1e-7)
    assert_allclose(color_fa(tensors)[distinct], dti.color_fa(fa, vectors)[distinct], atol=1e-7)


def test_geodesic_anisotropy_is_the_distance_to_the_nearest_ball():
    tensor = SPD(3).random_point(1, 0)[0]
    balls = np.geomspace(0.1, 10, 4001)[:, None, None] * np.eye(3)
    assert_allclose(geodesic_anisotropy(tensor), AffineInvariant(SPD(3)).dist(tensor, balls).min(), rtol=1e-5)


def test_maps_of_a_field_are_zero_outside_its_mask():
    field = Field(np.array([cylinders([0, 1, 0]), np.full((3, 3), np.nan), -np.eye(3)])[:, None, None])
    assert_allclose(color_fa(field)[:, 0, 0], [[0, 0.799, 0], [0, 0, 0], [0, 0, 0]], atol=1e-4)
    with pytest.raises(ValueError, match="Sample 1 of tensors"):
        fractional_anisotropy(field.values[:, 0, 0])
    with pytest.raises(ValueError, match="3×3 tensors"):
        mean_diffusivity(Field(np.ones((2, 2, 2))))


def _pixels(draw):
    """Colours, indexed rightwards and upwards, without the labels."""
    figure = Figure((1.5, 1.5))
    axes, canvas = figure.add_axes((0, 0, 1, 1)), FigureCanvasAgg(figure)
    draw(axes)
    letters = "".join(text.get_text() for text in axes.texts)
    for text in axes.texts:
        text.set_visible(False)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[::-1, :, :3].swapaxes(0, 1).astype(int), letters


@pytest.mark.parametrize(
    "steps",
    [np.diag([-1.0, 1, 1]), np.array([[0, 0, 1], [-1, 0, 0], [0, -1.5, 0]]), from_rotvec([0.15, -0.1, 0.2])],
    ids=["LAS", "PIR", "oblique"],
)
@pytest.mark.parametrize(("plane", "axes", "sides"), [("axial", (0, 1), "LRPA"), ("sagittal", (1, 2), "PAIS")])
def test_slices_show_the_anatomy_whatever_the_affine(steps, plane, axes, sides):
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, steps @ [-4, -4, -4]])
    fibre = np.eye(3)[list(axes)].sum(axis=0) / np.sqrt(2)
    field = Field(np.broadcast_to(cylinders(fibre, across=1e-4), (9, 9, 9, 3, 3)), affine)
    world = field.to_world(np.moveaxis(np.indices(field.shape), 0, -1))
    corner, view = (world[..., axes[0]] > 1) & (world[..., axes[1]] < -1), Slice(field, plane)

    for draw in (lambda a: view.draw_map(a, corner[..., None] * [1, 1, 0]), lambda a: view.draw_outline(a, corner)):
        pixels, letters = _pixels(draw)
        x, y = np.nonzero(pixels[..., 0] > pixels[..., 2] + 100)
        assert x.mean() > 90 > 60 > y.mean()
        assert letters == sides

    pixels, _ = _pixels(Slice(field, plane, [0, 0, 0], width=0.5).draw_ellipsoids)
    lit = np.ptp(pixels, axis=-1) > 30
    assert np.corrcoef(np.nonzero(lit))[0, 1] > 0.7
    assert pixels[lit].mean(axis=0).argmin() == fibre.argmin()
