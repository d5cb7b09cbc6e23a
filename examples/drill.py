"""Draw the drill orientations of the page on inference."""

import numpy as np
from matplotlib.figure import Figure
from pictures import data, save

from geodesica.learning import FrechetMean, TangentPCA
from geodesica.manifolds import SO3, from_quaternion
from geodesica.metrics import BiInvariant

METRIC = BiInvariant(SO3())


def draw_positions(axes, rows, wrists):
    pca = TangentPCA(METRIC, 2).fit(wrists[np.isin(rows["Position"], (1, 4))])
    grid = np.stack(np.meshgrid(np.linspace(-1.6, 1.6, 161), np.linspace(-0.8, 1.4, 111)), axis=-1)
    for position, colour in ((1, "C0"), (4, "C1")):
        chosen = rows["Position"] == position
        people = np.stack([METRIC.mean(wrists[chosen & (rows["Subject"] == k)]) for k in range(1, 9)])
        axes.scatter(*np.degrees(pca.transform(wrists[chosen])).T, s=10, color=colour, label=f"position {position}")
        for points, style in ((wrists[chosen], "-"), (people, "--")):
            region = FrechetMean(METRIC).fit(points).confidence_region()
            through_mean = pca.chart_.to_coords(region.centre) + (grid - pca.transform(region.centre)) @ pca.components_
            pvalues = region.pvalue(pca.chart_.from_coords(through_mean))
            axes.contour(*np.degrees(grid).transpose(2, 0, 1), pvalues, [0.05], colors=colour, linestyles=style)
    axes.plot([], [], "k-", label="95%, from trials")
    axes.plot([], [], "k--", label="95%, from people")
    axes.set(xlabel="mode 0 (°)", ylabel="mode 1 (°)", title="Wrists, and sections of the means' regions", aspect=1)
    axes.legend(loc="upper left", fontsize="small")


def draw_signs(axes, quaternions):
    mean = METRIC.mean(from_quaternion(quaternions, scalar_first=True))
    average = quaternions.mean(axis=0)
    miss = METRIC.dist(from_quaternion(average / np.linalg.norm(average), scalar_first=True), mean)
    plane = np.linalg.svd(quaternions, full_matrices=False).Vh[:2].T
    axes.scatter(*(quaternions @ plane).T, s=10, label="as stored")
    axes.scatter(*average @ plane, marker="x", s=80, color="C3", label=f"their average, {np.degrees(miss):.0f}° off")
    axes.set(title="Elbow quaternions have both signs", aspect=1, xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    axes.set(xlabel="first principal axis", ylabel="second principal axis")
    axes.legend(loc="upper left", fontsize="small")


if __name__ == "__main__":
    rows = np.genfromtxt(data("drill.csv"), delimiter=",", names=True, dtype=None)
    quaternions = np.column_stack([rows[name] for name in ("Q1", "Q2", "Q3", "Q4")])
    wrist, elbow = (np.isfinite(quaternions).all(axis=1) & (rows["Joint"] == joint) for joint in ("Wrist", "Elbow"))
    figure = Figure((10, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_positions(left, rows[wrist], from_quaternion(quaternions[wrist], scalar_first=True))
    draw_signs(right, quaternions[elbow])
    save(figure, "drill.png")
