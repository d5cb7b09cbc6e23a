"""The figures of `compare_trajectories` and `calibrate_hand_eye`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from scipy.special import fdtri

from geodesica._typing import Array
from geodesica.plot.canvas import DOTS, new_figure
from geodesica.plot.ellipses import draw_ellipses

if TYPE_CHECKING:
    from geodesica.registration import HandEye, TrajectoryComparison

_MOST_DOTS = 10_000


def trajectories_figure(result: "TrajectoryComparison", title: str = "") -> Figure:
    """Plot an estimated trajectory against its reference, with the absolute trajectory error (ATE) over time.

    Args:
        result: The result of `compare_trajectories`.
        title: The text above the figure.

    Returns:
        A figure of both paths along their two widest axes, and of the errors with the 95% interval of their RMS.
    """
    figure = new_figure(12, 5.6, title)
    panels = figure.subplot_mosaic([["paths", "position"], ["paths", "rotation"]], width_ratios=[1, 1.1])
    shown, axes = _some(len(result.times)), panels["paths"]
    reference, estimate = result.reference[shown, :3, 3], result.estimate[shown, :3, 3]
    view = np.sort(np.argsort(np.ptp(reference, axis=0))[1:])
    axes.plot(*reference[:, view].T, color="0.55", linewidth=1, label="reference", zorder=1)
    colours = result.position_errors[shown]
    x, y = estimate[:, view].T
    dots = axes.scatter(x, y, c=colours, s=14 if len(colours) < 500 else 4, label="estimate", **DOTS)
    figure.colorbar(dots, ax=axes, label="position error")
    axes.set(title="Aligned paths", xlabel="xyz"[view[0]], ylabel="xyz"[view[1]])
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend(fontsize="small")

    times, intervals = (result.times - result.times[0])[shown], result.intervals()
    for name, factor, unit in ("position", 1, ""), ("rotation", np.degrees(1), ", degrees"):
        axes, ends = panels[name], factor * getattr(intervals, f"{name}_rmse")
        axes.plot(times, factor * getattr(result, f"{name}_errors")[shown], ".", color="0.3", ms=3, rasterized=True)
        axes.axhline(factor * getattr(result, f"{name}_rmse"), color="C0", linewidth=1)
        if np.isfinite(ends).all():
            axes.axhspan(*ends, color="C0", alpha=0.2, linewidth=0)
        axes.set(ylabel=f"{name} error{unit}", ylim=(0, None))
    panels["position"].set_title("Absolute errors, and their RMS with its 95% interval")
    panels["rotation"].set_xlabel(_clock(times))
    return figure


def hand_eye_figure(result: "HandEye", title: str = "") -> Figure:
    """Plot the residuals and the uncertainty of a hand-eye calibration.

    Args:
        result: The result of `calibrate_hand_eye`.
        title: The text above the figure.

    Returns:
        A figure of the residuals along the eye's axes, and the 95% region of the eye's position in the hand's frame.
    """
    figure = new_figure(12, 6.4, title)
    panels = figure.subplot_mosaic("rrrsss;aabbcc", height_ratios=[1.2, 1])
    residuals, inliers = np.asarray(result.residuals), np.asarray(result.inliers)
    shown = _some(len(inliers))
    times = np.arange(len(inliers)) if result.times is None else result.times - result.times[0]
    times, residuals, kept = times[shown], residuals[shown], inliers[shown]
    size = 16 if len(kept) < 200 else 4
    for key, values, name in (
        ("r", np.degrees(residuals[:, :3]), "rotation, degrees"),
        ("s", residuals[:, 3:], "position"),
    ):
        for column, axis in zip(values.T, "xyz", strict=True):
            panels[key].scatter(times[kept], column[kept], s=size, label=axis, **DOTS)
        # Poses that were left out are marked on the lower edge, since their residuals would flatten the rest.
        edge = panels[key].get_xaxis_transform()
        if not kept.all():
            panels[key].plot(times[~kept], np.full(np.sum(~kept), 0.02), "C3|", transform=edge, label="left out")
        panels[key].set(title=f"Residual {name}", xlabel=_clock(times))
    figure.legend(*panels["s"].get_legend_handles_labels(), loc="outside right center", markerscale=2)

    centre, covariance = result.transform[:3, 3], result.target_covariance(np.zeros(3))
    radius = np.sqrt(3 * fdtri(3, result.dof, 0.95))
    for key, view in zip("abc", ([0, 1], [0, 2], [1, 2]), strict=True):
        axes = panels[key]
        draw_ellipses(axes, centre[None, view], covariance[np.ix_(view, view)][None], radius, "C0")
        axes.plot(*centre[view], "C0+")
        axes.update_datalim(centre[view] + np.outer([-1.1, 1.1], radius * np.sqrt(covariance.diagonal()[view])))
        axes.set(xlabel="xyz"[view[0]], ylabel="xyz"[view[1]])
        axes.set_aspect("equal", adjustable="datalim")
        axes.locator_params(nbins=3)
    panels["b"].set_title("Where the eye lies in the hand's frame, with its 95% region")
    return figure


def _clock(times: Array) -> str:
    return "pose" if np.array_equal(times, np.arange(len(times))) else "time since the first pose"


def _some(count: int) -> slice:
    return slice(None, None, count // _MOST_DOTS + 1)
