"""Draw the pictures of the page on curves."""

import numpy as np
from dipy.data import get_fnames
from dipy.tracking.streamline import set_number_of_points
from matplotlib.figure import Figure
from pictures import data, save

from geodesica.curves import MeanCurve, fit_subjects
from geodesica.io import read_curves, read_study
from geodesica.plot import curves_figure


def matching_figure() -> Figure:
    rng, angles = np.random.default_rng(0), np.linspace(0, np.pi, 600)
    radii = 40 + rng.normal(size=(30, 1)) * 2 + 0 * angles
    radii[0] = 48 + 2.5 * np.sin(45 * angles) * np.sin(2 * np.minimum(angles, np.pi / 2)) ** 0.5
    curves = list(np.stack([radii * np.cos(angles), radii * np.sin(angles), 0 * radii], axis=-1))
    ways = {"By length": np.array(set_number_of_points(curves, 21)), "MeanCurve": MeanCurve(21).fit(curves).matched_}
    figure = Figure((10, 3), layout="constrained")
    for axes, (title, matched) in zip(figure.subplots(1, 2), ways.items(), strict=True):
        mean = matched.mean(axis=0)
        axes.plot(*curves[0][:, :2].T, color="C1", label="one curve")
        axes.plot(*mean[:, :2].T, "o-", color="C0", markersize=4, label="the mean of 30")
        axes.plot(*np.stack([mean, matched[0]])[..., :2].transpose(2, 0, 1), color="0.3", linewidth=0.8)
        axes.set(title=title, aspect="equal", xticks=[], yticks=[], frame_on=False)
        axes.legend(loc="lower center", frameon=False)
    return figure


if __name__ == "__main__":
    save(matching_figure(), "curve-matching.png")
    fornix = MeanCurve().fit(read_curves(get_fnames(name="fornix")))
    save(curves_figure(fornix, "300 streamlines of one fornix"), "fornix.png")
    subjects = [
        {name: MeanCurve().fit(bundle).mean_ for name, bundle in subject.items()}
        for subject in read_study([data("minimal_bundles")]).values()
    ]
    save(curves_figure(fit_subjects(subjects, align=True), "Three tracts of five subjects"), "tracts.png")
