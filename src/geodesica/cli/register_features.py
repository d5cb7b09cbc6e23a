"""`geodesica register features`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.images import ImageJob, masked
from geodesica.cli.options import Json, Plot, argument
from geodesica.cli.output import progress_bars, table
from geodesica.cli.register_images import Mask, Resampled, load_scalars, save_resampled
from geodesica.cli.register_report import TRANSFORM_SUFFIXES, Inverse, Output, report
from geodesica.cli.transforms import note_other_places


def features(
    source: Annotated[Path, argument("SOURCE", "The image to move: NIfTI, NRRD or .mif.")],
    target: Annotated[Path, argument("TARGET", "The fixed image, of the same contrast.")],
    level: Annotated[
        list[float] | None,
        typer.Option(
            "--intensity", metavar="VALUE", help="The iso-surface's, or two for one in each. By default, estimated."
        ),
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option("--blur", metavar="MM", help="The sigma of the Gaussian blur. By default, from the voxels."),
    ] = None,
    source_mask: Mask = None,
    target_mask: Mask = None,
    output: Output = None,
    inverse: Inverse = None,
    resampled: Resampled = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register two images by the extremal points of a surface, from any pose."""
    job = ImageJob([source, target, source_mask, target_mask], plot, as_json)
    job.claim((*TRANSFORM_SUFFIXES, ".fsl"), output, inverse)
    job.claim_volumes(resampled)
    if level and len(level) > 2:
        raise ValueError("Give --intensity once for both images, or twice: for SOURCE, and then for TARGET.")
    from geodesica.registration import register_features

    with progress_bars():
        moving, fixed = load_scalars(source), load_scalars(target)
        if output or inverse:
            note_other_places({source: moving, target: fixed})
        levels = (level[0], level[-1]) if level else None
        result = register_features(masked(moving, source_mask), masked(fixed, target_mask), levels, scale)
        save_resampled(job, resampled, moving, fixed, result.transform)
    first, second = result.source_points, result.target_points
    job.results |= {"n_source": len(first), "n_target": len(second), "n_pairs": result.n_matched}
    job.results |= {"levels": [first.level, second.level], "scale": first.scale}
    job.results |= {name: getattr(result, name) for name in ("noise", "object_error", "corner_error")}
    spread = result.noise.diagonal() ** 0.5
    rows = [["turn (°)", *(f"{math.degrees(value):.2g}" for value in spread[:3])]]
    rows.append(["shift (mm)", *(f"{value:.2g}" for value in spread[3:])])
    title = f"{source.name} onto {target.name}"
    lines = [
        f"{title}, at levels {first.level:.4g} and {second.level:.4g} and scale {first.scale:.3g} mm",
        result.summary(),
        "\nDeviations between matched frames:",
        table(["", "first direction", "second direction", "normal"], rows),
        *report(job, result, first.frames[:, :3, 3], output, inverse, moving, fixed),
    ]
    job.finish(lines, lambda draw: draw.features_figure(result, title))
