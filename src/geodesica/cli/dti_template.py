"""`geodesica dti template`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from geodesica._progress import report
from geodesica.cli.dti_groups import find_images
from geodesica.cli.image_kinds import claim_image, kind_of, load_any, metric_of, save_image
from geodesica.cli.images import Convention, ImageJob, Metric, To
from geodesica.cli.options import Json, Plot, argument, output_option
from geodesica.cli.output import progress_bars, table

_SUFFIX = re.compile(r"\.\w+(\.gz)?$", re.IGNORECASE)


def template(
    subjects: Annotated[
        list[Path], argument("SUBJECTS", "Diffusion scans, tensor images or maps, or folders or lists of them.")
    ],
    output: Annotated[Path, output_option("Save the template.")],
    aligned: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save each subject on the template, as NAME.nii.gz.")
    ] = None,
    warps: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save each subject's warp, as NAME_warp.nii.gz.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Build a template that favours no subject, and warp each onto it."""
    paths = [path for place in subjects for path in find_images(place)]
    job, names = ImageJob([*subjects, *paths], plot, as_json), _names(paths)
    kinds = [kind_of(path, convention) for path in paths]
    if (maps := "map" in kinds) and set(kinds) != {"map"}:
        other = next(path for path, kind in zip(paths, kinds, strict=True) if kind != "map")
        raise ValueError(
            f"{paths[kinds.index('map')]} is a map of numbers, and {other} is not. Name only the subjects' images, "
            "with a pattern or a list."
        )
    geometry = metric_of(job, metric, maps=maps)
    from geodesica.imaging import resample
    from geodesica.io import write_deformation, write_image, write_tensors
    from geodesica.registration import build_template

    with _folder(aligned), _folder(warps):
        claim_image(job, output, to, maps=maps)
        for name in names:
            claim_image(job, aligned and aligned / f"{name}.nii.gz", to, maps=maps)
            job.claim_volumes(warps and warps / f"{name}_warp.nii.gz")
        with progress_bars():
            loaded = []
            for path, kind in zip(paths, kinds, strict=True):
                loaded.append(load_any(path, kind, convention, maps=maps))
                report("Reading", len(loaded) / len(paths))
            result = build_template({str(path): one.field for path, one in zip(paths, loaded, strict=True)}, geometry)
        mean, written = result.template, to or loaded[0].convention

        def save_aligned(index: int, draft: Path) -> None:
            """Only now, so that one subject at a time is held twice."""
            field = resample(loaded[index].field, mean, result.deformations[index], geometry, labels=False)
            write_image(field, draft) if maps else write_tensors(field, draft, written)

        save_image(job, output, mean, to, loaded[0].convention)
        for index, name in enumerate(names):
            job.save(aligned and aligned / f"{name}.nii.gz", partial(save_aligned, index))
            job.save(warps and warps / f"{name}_warp.nii.gz", partial(write_deformation, result.deformations[index]))
        likeness, size = dict(zip(names, result.likeness, strict=True)), int(mean.mask.sum())
        job.results |= {"subjects": len(paths), "voxels": size, "shape": mean.shape, "likeness": likeness}
        title = f"Template of {len(paths)} subjects"
        rows = [[name, f"{value:.3f}"] for name, value in likeness.items()]
        lines = [f"{title}, in {size:,} voxels", table(["subject", "likeness to the others"], rows, labelled=True)]
        job.finish(lines, lambda draw: draw.template_figure(mean, likeness, title))


def _names(paths: list[Path]) -> list[str]:
    """Those of the files or, where they repeat, of their folders too."""
    names = [_SUFFIX.sub("", path.name) for path in paths]
    if len(set(names)) < len(names):
        whole = [Path(os.path.abspath(path)) for path in paths]
        root = os.path.commonpath([path.parent for path in whole])
        names = [_SUFFIX.sub("", "_".join(path.relative_to(root).parts)) for path in whole]
    for index, name in enumerate(names):
        if (first := names.index(name)) < index:
            raise ValueError(f"{paths[first]} and {paths[index]} have the same name. Give each subject once.")
    return names


@contextmanager
def _folder(path: Path | None) -> Iterator[None]:
    """Make it if need be, and remove it again if nothing is saved in it."""
    if path is None or path.is_dir():
        yield
        return
    path.mkdir()
    try:
        yield
    finally:
        with suppress(OSError):
            path.rmdir()
