"""From a diffusion-weighted scan to the pictures of docs/diffusion-tensors.md.

Usage: python examples/diffusion.py FOLDER, where FOLDER holds prisma_ortho.nii.gz with its .bval, .bvec and mask.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from geodesica import imaging, plot
from geodesica.imaging import Field
from geodesica.io import read_dwi, read_image
from geodesica.manifolds import SPD, from_rotvec
from geodesica.metrics import AffineInvariant, Euclidean

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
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
    folder = Path(sys.argv[1])
    field = imaging.fit_tensors(
        read_dwi(folder / "prisma_ortho.nii.gz"), read_image(folder / "prisma_ortho_mask.nii.gz")
    )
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
        plot.save_figure(figure, IMAGES / f"dti-{name}")
