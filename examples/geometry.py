"""Draw the pictures of the guides to features, information geometry and adding a manifold."""

import numpy as np
from matplotlib.figure import Figure
from pictures import save

from geodesica.learning import TangentPCA
from geodesica.manifolds import SO3, OpenSubset, Sphere, axis_symmetries, crystal_symmetries, from_rotvec
from geodesica.metrics import BiInvariant, CoordinateMetric, FisherRao, QuotientMetric, Round

UPPER_HALF = OpenSubset(2, lambda x: x[..., 1] > 0)


def features() -> Figure:
    """Samples of one axis and of one crystal, written as any of their images, with the means that see or miss that."""
    rng, sphere, angle = np.random.default_rng(0), Round(Sphere(2)), BiInvariant(SO3())
    axes_, cubic = QuotientMetric(sphere, axis_symmetries()), QuotientMetric(angle, crystal_symmetries("cubic"))
    vectors = Sphere(2).projection(rng.normal([1, 0.6, 0], 0.15, (200, 3))) * rng.choice([-1, 1], (200, 1))
    turns = from_rotvec([0, 0, 0.5]) @ from_rotvec(rng.normal(scale=0.08, size=(200, 3)))
    crystals = turns @ from_rotvec(np.outer(rng.choice([-1, 0, 1, 2], 200), [0, 0, np.pi / 2]))
    cases = {
        "Axes, with either sign": (vectors, sphere.mean(vectors), axes_.orbit(axes_.mean(vectors))),
        "The first axis of cubic crystals": tuple(
            rotations[..., 0] for rotations in (crystals, angle.mean(crystals), cubic.orbit(cubic.mean(crystals)))
        ),
    }
    figure = Figure((9, 4.4), layout="constrained")
    for axes, (title, (samples, plain, images)) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        circle = np.linspace(0, 2 * np.pi, 200)
        axes.plot(np.cos(circle), np.sin(circle), color="0.8", linewidth=1, zorder=0)
        axes.scatter(*samples[:, :2].T, s=8, linewidths=0, label="samples, seen along z")
        axes.scatter(*images[:, :2].T, marker="+", s=180, color="black", label="the quotient's mean, and its images")
        axes.scatter(*plain[:2], marker="x", s=90, color="C3", label="the mean that ignores the symmetry")
        axes.set(title=title, aspect=1, xticks=[], yticks=[], frame_on=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def normal(x: np.ndarray, params: np.ndarray) -> np.ndarray:
    mean, sigma = params[..., 0], params[..., 1]
    return -0.5 * ((x - mean) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))


def fisher_rao() -> Figure:
    path = FisherRao(UPPER_HALF, normal, (-np.inf, np.inf)).geodesic([-1, 1], [1, 1], np.linspace(0, 1, 41))
    figure, x = Figure((10, 3.2), layout="constrained"), np.linspace(-4.5, 4.5, 300)
    plane, densities = figure.subplots(1, 2)
    plane.plot(*path.T, color="0.6")
    for params, name, colour in zip(path[::20], ("first", "their mean", "second"), ("C0", "k", "C1"), strict=True):
        plane.plot(*params, "o", color=colour)
        densities.plot(x, np.exp(normal(x, params)), color=colour, label=name)
    plane.set(title="The geodesic between two normal distributions", xlabel="μ", ylabel="σ", ylim=(0.8, 1.4))
    densities.set(title="Their densities", xlabel="x")
    densities.legend(frameon=False)
    return figure


class HalfPlane(CoordinateMetric):
    def metric_matrix(self, base_point):
        return np.eye(2) / base_point[..., 1, None, None] ** 2


def half_plane() -> Figure:
    metric, coords = HalfPlane(UPPER_HALF), np.random.default_rng(0).normal(size=(40, 2)) * [0.9, 0.2]
    points = metric.chart([0, 1]).from_coords(coords)
    pca = TangentPCA(metric).fit(points)
    figure = Figure((9, 3.8), layout="constrained")
    axes = figure.add_subplot(aspect=1, xlabel="x", ylabel="y", xlim=(-1.6, 1.6), ylim=(0, 1.6))
    rays = np.stack([metric.geodesic(pca.mean_, point, np.linspace(0, 1, 20)) for point in points])
    axes.plot(*rays.T, color="0.8", linewidth=0.7, zorder=0)
    axes.scatter(*points.T, s=14, label="points, and geodesics from their mean")
    axes.plot(*pca.mode(0, np.linspace(-2.5, 2.5, 41)).T, color="C1", label="first mode")
    axes.plot(*pca.mean_, "k+", markersize=14, label="Fréchet mean")
    axes.plot(*points.mean(axis=0), "x", color="C3", markersize=9, label="average of the coordinates")
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    save(features(), "features.png")
    save(fisher_rao(), "fisher-rao.png")
    save(half_plane(), "half-plane.png")
