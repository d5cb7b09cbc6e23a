"""`geodesica register series`."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.images import ImageJob, bright_points
from geodesica.cli.options import Json, Plot, argument, file_option, output_option
from geodesica.cli.output import complain, progress_bars, table

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field
    from geodesica.registration import SeriesRegistration


def series(
    scans: Annotated[list[Path], argument("SCAN...", "One subject's scans in the order of time, or one 4-D image.")],
    output: Annotated[Path | None, output_option("Save the aligned scans that are kept, as one 4-D image.")] = None,
    change: Annotated[Path | None, file_option("Save each voxel's change from the first scan to the last.")] = None,
    poses: Annotated[
        Path | None, file_option("Save the ITK transforms that send each kept scan to the first: .tfm, .txt or .h5.")
    ] = None,
    correct: Annotated[bool, typer.Option(help="Correct each scan's gain and smooth bias.")] = True,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Align one subject's scans over time and correct their intensities, so that change can be seen."""
    job = ImageJob(scans, plot, as_json)
    job.claim_volumes(output, change)
    job.claim((".tfm", ".txt", ".h5"), poses)
    import numpy as np

    from geodesica.imaging import Field
    from geodesica.io import write_image, write_transform
    from geodesica.registration import register_series

    with progress_bars(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Scan \d+ is left out")  # said below, by name
        names, images = _load(scans)
        result = register_series(images, correct=correct)
    for index, reason in result.left_out.items():
        complain("Warning", f"{names[index]} is left out: {reason}")

    def stacked() -> Field:
        aligned = [result.images[index] for index in result.kept]
        return Field(np.stack([image.values for image in aligned], axis=-1), aligned[0].affine)

    job.save(output, lambda draft: write_image(stacked(), draft))
    job.save(change, lambda draft: write_image(result.change(), draft))
    job.save(poses, lambda draft: write_transform(_as_itk_places(images, result), draft))
    motions = [_motion(images[index], result, index) for index in range(len(images))]
    job.results |= {
        name: getattr(result, name) for name in ("kept", "poses", "covariances", "gains", "biases", "pairs")
    }
    job.results |= {"scans": names, "moved": [each[0] for each in motions], "errors": [each[1] for each in motions]}
    job.results["left_out"] = [{"index": k, "scan": names[k], "reason": why} for k, why in result.left_out.items()]
    title = f"{len(result.kept)} of {len(images)} scans aligned, by {len(result.pairs)} pairs"
    job.finish([title, _table(job.results)], lambda draw: draw.series_figure(images, result, title=title))


def _load(paths: list[Path]) -> tuple[list[str], list["Field"]]:
    from geodesica.imaging import Field
    from geodesica.io import read_image

    images = [read_image(path) for path in paths]
    if len(images) == 1 and len(images[0].point_shape) == 1:
        whole, numbers = images[0], range(images[0].point_shape[0])
        return [f"volume {k} of {paths[0]}" for k in numbers], [
            Field(whole.values[..., k], whole.affine) for k in numbers
        ]
    for path, image in zip(paths, images, strict=True):
        if image.point_shape:
            raise ValueError(f"{path} holds {image.point_shape[0]} volumes. Give it alone, or give one volume a file.")
    return list(map(str, paths)), images


def _as_itk_places(images: list["Field"], result: "SeriesRegistration") -> "Array":
    import numpy as np

    from geodesica.imaging.space import space_of

    to_itk = np.array([space_of(images[index].affine).to_itk for index in result.kept])
    return to_itk[0] @ result.poses[result.kept] @ np.linalg.inv(to_itk)


def _motion(image: "Field", result: "SeriesRegistration", index: int) -> tuple[float, float]:
    """How far the scan's bright voxels are moved, and the expected error of that, both RMS."""
    from geodesica.manifolds import SE3
    from geodesica.registration import Registration

    if index in result.left_out:
        return math.nan, math.nan
    points, found = bright_points(image), Registration(result.poses[index], result.covariances[index])
    gaps = SE3().act(found.transform, points) - points
    return math.sqrt(3 * (gaps**2).mean()), math.sqrt((found.target_error(points) ** 2).mean())


def _table(results: dict[str, Any]) -> object:
    columns = zip(*(results[name] for name in ("scans", "moved", "errors", "gains", "biases")), strict=True)
    rows = [
        [
            f"{index} {name}",
            *(
                [f"{far:.3g}", f"{error:.2g}", f"{gain:.2f}", f"{bias:.1%}"]
                if index in results["kept"]
                else ["left out"]
            ),
        ]
        for index, (name, far, error, gain, bias) in enumerate(columns)
    ]
    return table(["scan", "moved (mm)", "error (mm)", "gain", "bias"], rows, labelled=True)
