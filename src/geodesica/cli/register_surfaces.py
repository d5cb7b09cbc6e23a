"""`geodesica register surfaces`."""

from enum import StrEnum
from typing import Annotated

import typer

from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, name_option
from geodesica.cli.output import progress_bars
from geodesica.cli.register_points import Source, Target
from geodesica.cli.register_report import TRANSFORM_SUFFIXES, Init, Inverse, Output, report
from geodesica.cli.transforms import load_transform


class Method(StrEnum):
    plane = "plane"
    point = "point"


def surfaces(
    source: Source,
    target: Target,
    init: Init = None,
    method: Annotated[Method, name_option("Point-to-plane (plane) or point-to-point (point) ICP.")] = Method.plane,
    max_distance: Annotated[
        float | None,
        typer.Option(metavar="LENGTH", help="The largest distance between paired points. By default, from the data."),
    ] = None,
    output: Output = None,
    inverse: Inverse = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register point clouds, surfaces or proteins by ICP. Without --init, the pose is searched for globally."""
    job = Job([source, target, init], plot, as_json)
    job.claim(TRANSFORM_SUFFIXES, output, inverse)
    import numpy as np

    from geodesica.io import proteins, read_frames, read_points
    from geodesica.io.text import suffix_of
    from geodesica.registration import icp, match

    chains = {suffix_of(source), suffix_of(target)} <= set(proteins.SUFFIXES)
    with progress_bars():
        if chains and init is None:
            sets = read_frames(source), read_frames(target)
            moving, fixed = (frames[:, :3, 3] for frames in sets)
        else:
            sets = moving, fixed = read_points(source), read_points(target)
        if init is None and method == Method.plane and max_distance is None:
            result = match(*sets)  # which ends with that ICP
        else:
            start = match(*sets) if init is None else load_transform(init)
            result = icp(moving, fixed, start, method=method.value, max_distance=max_distance)
        pairs = np.asarray(result.pairs)
    rms = float(np.sqrt(np.mean(np.sum(np.asarray(result.residuals)[:, -3:] ** 2, axis=1))))
    job.results |= {"n_source": len(moving), "n_target": len(fixed), "n_pairs": len(pairs), "rms": rms}
    job.results |= {"n_missing": list(result.n_missing)}
    job.results |= {"pairs": pairs} if chains else {}
    kind = "amino acids" if chains else "points"
    line = f"{len(pairs):,} pairs between {len(moving):,} and {len(fixed):,} {kind}, {rms:.3g} RMS apart."
    if any(result.n_missing):
        line += " Missing echoes were left out: {:,} and {:,}.".format(*result.n_missing)
    lines, title = report(job, result, moving[pairs[:, 0]], output, inverse), f"{source.name} onto {target.name}"
    job.finish([line, *lines], lambda draw: draw.matching_figure(result, moving, fixed, title, chains=chains))
