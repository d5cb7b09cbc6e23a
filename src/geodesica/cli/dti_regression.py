"""`geodesica dti test`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.design import (
    Categorical,
    Confounds,
    Groups,
    Level,
    Only,
    Permutations,
    SkipMissing,
    Study,
    Tested,
    check_level,
)
from geodesica.cli.dti_groups import Coverage, Distance, PValues, Significant, Statistic, TensorReader, report_voxels
from geodesica.cli.images import Convention, ImageJob, Mask, Metric, is_image, masked
from geodesica.cli.options import Json, Plot, Seed, argument, name_option
from geodesica.cli.output import bold, progress_bars

if TYPE_CHECKING:
    from collections.abc import Iterator

    from geodesica.imaging import Field
    from geodesica.io.subjects import Subjects

_PLACEHOLDER = re.compile(r"\{(.+?)\}")


def regression_test(
    subjects: Annotated[Path, argument("TABLE", "A row for each aligned image: of tensors, or a map such as FA.")],
    tested: Tested,
    confounds: Confounds = None,
    groups: Groups = None,
    categorical: Categorical = None,
    only: Only = None,
    skip_missing: SkipMissing = False,
    images: Annotated[
        str | None, name_option("The column of the images, if several name some, or a pattern such as {id}/fa.nii.")
    ] = None,
    output: PValues = None,
    significant: Significant = None,
    statistic: Statistic = None,
    distance: Distance = None,
    level: Level = 0.05,
    permutations: Permutations = 999,
    seed: Seed = 0,
    coverage: Coverage = 0.8,
    keep_zeros: Annotated[bool, typer.Option("--keep-zeros", help="In maps, 0 is a value, not background.")] = False,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find the voxels that depend on a column of a table of subjects, given confounds, with family-wise correction."""
    check_level(level)
    study = Study(subjects, tested, confounds, groups, categorical, only)
    listed = [_locate(cell, subjects.parent) for cell in study.subjects.every_cell() if is_image(Path(cell))]
    study.code(skip_missing)
    paths = _images(study.subjects, images)
    job = ImageJob([subjects, *paths, *filter(os.path.exists, listed), mask], plot, as_json)
    job.claim_volumes(output, significant, statistic, distance)
    import numpy as np

    from geodesica import imaging

    maps, geometry = _is_map(paths[0]), None
    if not maps:
        geometry = job.metric(metric)
    elif convention or not "euclidean".startswith((metric or "").lower()):
        raise ValueError(f"{paths[0]} is a map of numbers, not tensors. Leave out --metric and --convention.")
    with cluster(workers, scheduler) as clustered, progress_bars():
        if maps:
            affine, fields = _read_map(paths[0], mask, keep_zeros).affine, _read_maps(paths, mask, keep_zeros)
        else:
            reader = TensorReader(paths, convention, mask, clustered)
            affine, fields = reader.first.field.affine, reader.read(paths)
        options: dict[str, Any] = {"n_permutations": permutations, "random_state": seed, "coverage": coverage}
        result = imaging.regression_test(fields, **study.arguments, metric=geometry, **options)
        peak = np.unravel_index(np.where(result.mask, result.statistic, -np.inf).argmax(), result.mask.shape)
        effects = _effects_at(peak, _read_maps(paths, mask, keep_zeros), study) if maps else None
    job.results |= study.summary | {"metric": job.results.get("metric", "euclidean")}
    grid, found, count = report_voxels(job, result, affine, level, (output, significant, statistic, distance))
    job.results |= {"peak": (place := grid.to_world(peak)), "peak_coefficients": effects}
    lines = [
        f"{subjects.name}: {len(paths):,} {'maps' if maps else 'tensor images'}, {job.results['metric']} metric",
        *study.describe(),
        "",
        bold(f"{study.question}: {count}"),
        f"The least p is {result.pvalue.min():.3g}. The statistic peaks at {','.join(f'{x:z.1f}' for x in place)}.",
        *(f"There, the effect of {name} is {value:+.3g}." for name, value in (effects or {}).items()),
    ]
    title = f"{study.question}\nThe statistic, outlined where p ≤ {level:g}"
    job.finish(lines, lambda draw: draw.region_figure(grid, found, title, volume=result.statistic))


def _images(subjects: "Subjects", source: str | None) -> list[Path]:
    """The file of each row, relative to the table's folder."""
    if source is None:
        offered = subjects.columns_with(lambda cell: is_image(Path(cell)))
        if len(offered) != 1:
            state = f"names images in the columns {', '.join(offered)}" if offered else "has no column of images"
            raise ValueError(f"{subjects.path} {state}. Give --images a column, or a pattern such as {{id}}/fa.nii.")
        source = offered[0]
    parts = ["", source] if subjects.has(source) or "{" not in source else _PLACEHOLDER.split(source)
    if len(parts) < 2:
        raise ValueError(f"--images {source} names no column. Put one between braces, as in {{id}}/fa.nii.")
    pieces = [subjects.cells(part) if k % 2 else [part] * len(subjects.rows) for k, part in enumerate(parts)]
    paths, seen = [], dict[str, int]()
    for k, name in enumerate(map("".join, zip(*pieces, strict=True))):
        if not os.path.exists(path := _locate(name, subjects.path.parent)):
            cause = f"there is no file {name[:200]}. Names are relative to the table's folder."
            raise subjects.error(k, cause, parts[1])
        if (first := seen.setdefault(os.path.realpath(path), k)) != k:
            raise subjects.error(k, f"{name} is in line {subjects.line(first)} too. Give each image once.", parts[1])
        paths.append(path)
    return paths


def _locate(name: str, folder: Path) -> Path:
    """The table may come from Windows."""
    return folder / (name if os.path.exists(folder / name) else name.replace("\\", "/"))


def _is_map(path: Path) -> bool:
    from geodesica.io.images import read_volume

    return path.suffix.lower() != ".zarr" and read_volume(path).volumes.shape[3] == 1


def _read_map(path: Path, mask: Path | None, keep_zeros: bool) -> "Field":
    from geodesica.imaging import Field
    from geodesica.io import read_image

    image = read_image(path)
    if image.point_shape:
        raise ValueError(f"{path} has {image.point_shape[0]} volumes, but the first image is a map, with one.")
    usable = masked(image, mask).mask & (keep_zeros | (image.values != 0))
    if not usable.any():
        raise ValueError(f"{path} holds only zeros or NaN" + (f" inside {mask}." if mask else "."))
    return Field(image.values, image.affine, usable)


def _read_maps(paths: list[Path], mask: Path | None, keep_zeros: bool) -> "Iterator[Field]":
    first = None
    for path in paths:
        field = _read_map(path, mask, keep_zeros)
        first = first or field
        yield first.reorder(field, f"Unlike {paths[0]}, {path}")


def _effects_at(voxel: tuple[Any, ...], fields: "Iterator[Field]", study: Study) -> dict[str, float]:
    """With their signs, which the volumes lack."""
    import numpy as np

    values = np.array([field.values[voxel] if field.mask[voxel] else np.nan for field in fields])
    tested, confounds, present = study.arguments["tested"], study.arguments["confounds"] or {}, np.isfinite(values)
    columns = np.column_stack([*tested.values(), *confounds.values()])[present]
    columns -= columns.mean(axis=0)
    scales = np.where(columns.any(axis=0), abs(columns).max(axis=0), 1)
    return dict(zip(tested, np.linalg.lstsq(columns / scales, values[present])[0] / scales, strict=False))
