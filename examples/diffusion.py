"""From a diffusion-weighted scan to the pictures of the pages on tensor images."""

import numpy as np
from matplotlib.figure import Figure
from pictures import data, save

from geodesica import imaging, plot
from geodesica.imaging import Field
from geodesica.io import read_dwi, read_image
from geodesica.manifolds import SPD, from_rotvec
from geodesica.metrics import AffineInvariant, Euclidean

SPLENIUM = [0, -6, -20]


def maps(field: Field) -> Figure:
    functions = {
        "FA": imaging.fractional_anisotropy,
        "MD (mm²/s)": imaging.mean_diffusivity,
        "Colour FA": imaging.color_fa,
        "Geodesic anisotropy": imaging.geodesic_anisotropy,
    }
    return plot.maps_figure(field, {name: function(field) for name, function in functions.items()})


def filters(field: Field) -> Figure:
    versions = {
        "As fitted": field,
        "Gaussian, Euclidean": imaging.gaussian_filter(field, 3, metric=Euclidean(SPD(3))),
        "Gaussian, affine-invariant": imaging.gaussian_filter(field, 3),
        "Anisotropic, affine-invariant": imaging.anisotropic_filter(field),
    }
    figure, view = Figure((11, 3.1), layout="constrained"), plot.Slice(field, "axial", SPLENIUM, width=45)
    for axes, (name, version) in zip(figure.subplots(1, len(versions)), versions.items(), strict=True):
        view.draw_ellipsoids(axes, version, largest=1.7e-3)
        axes.set_title(name)
    return figure


def extrapolation() -> Figure:
    grid, corners = Field(np.zeros((11, 6, 1))), [[0, 0, 0], [10, 0, 0], [0, 5, 0], [10, 5, 0]]
    turns = from_rotvec(np.outer(np.radians([0, 80, 50, 130]), [0, 0, 1]))
    sources = turns @ np.diag([1.7, 0.2, 0.2]) @ turns.mT
    figure = Figure((11, 3.3), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2), (Euclidean, AffineInvariant), strict=True):
        field = imaging.extrapolate(corners, sources, grid, metric=kind(SPD(3)))
        plot.draw_ellipsoids(axes, field.values[:, :, 0].swapaxes(0, 1))
        axes.set_title(f"{kind.__name__}, from the corners")
    return figure


def simulated_groups(field: Field, changed: np.ndarray) -> imaging.GroupTest:
    """Forty noisy copies of one brain. In half of them, the fibres of a region are turned by 15°."""
    rng, metric, turn = np.random.default_rng(0), AffineInvariant(SPD(3)), from_rotvec([0, 0, np.radians(15)])
    turned = np.where(changed[..., None, None], turn @ field.values @ turn.T, field.values)

    def subject(clean: np.ndarray) -> Field:
        chart, values = metric.chart(clean[field.mask]), np.zeros_like(clean)
        values[field.mask] = chart.from_coords(rng.normal(scale=0.15, size=(field.mask.sum(), 6)))
        return Field(values, field.affine)

    a, b = ([subject(clean) for _ in range(20)] for clean in (field.values, turned))
    return imaging.group_test(a, b, random_state=0)


if __name__ == "__main__":
    save(extrapolation(), "extrapolation.png")
    field = imaging.fit_tensors(read_dwi(data("prisma_ortho.nii.gz")), read_image(data("prisma_ortho_mask.nii.gz")))
    seed = np.zeros(field.shape, bool)
    seed[*np.rint(field.to_voxel(SPLENIUM)).astype(int)] = True
    callosum = imaging.segment(field, seed)
    test = simulated_groups(field, callosum)
    found = test.significant()
    print(
        f"Of {callosum.sum()} voxels changed, {found[callosum].sum()} are found, and {found[~callosum].sum()} others."
    )
    figures = {
        "maps.png": maps(field),
        "filters.jpg": filters(field),
        "callosum.png": plot.region_figure(field, callosum, seed=seed),
        "groups.png": plot.region_figure(field, found, volume=test.distance),
    }
    for name, figure in figures.items():
        save(figure, f"dti-{name}")
