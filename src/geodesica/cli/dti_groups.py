"""`geodesica dti atlas` and `group-test`."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica._progress import report
from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.design import Level, Permutations, check_level
from geodesica.cli.images import SAVE_TENSORS, Convention, ImageJob, Mask, Metric, To, is_image, load_tensors
from geodesica.cli.options import Json, Plot, Seed, argument, file_option, output_option
from geodesica.cli.output import complain, progress_bars

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from geodesica._typing import Array
    from geodesica.imaging import Field, GroupTest

_GROUP = "A folder of tensor images, a text file that lists them, or a pattern in quotes."
Coverage = Annotated[float, typer.Option(metavar="SHARE", help="Use the voxels that this share of the subjects has.")]
PValues = Annotated[Path | None, output_option("Save the corrected p-values.")]
Significant = Annotated[Path | None, file_option("Save where there is an effect.")]
Statistic = Annotated[Path | None, file_option("Save the test statistic.")]
Distance = Annotated[Path | None, file_option("Save the size of the effect, such as the gap between the means.")]


def atlas(
    subjects: Annotated[list[Path], argument("SUBJECTS", "Aligned tensor images, or folders or lists of them.")],
    output: Annotated[Path, output_option(SAVE_TENSORS)],
    variance: Annotated[Path | None, file_option("Save the mean squared distance.")] = None,
    counts: Annotated[Path | None, file_option("Save how many subjects have each voxel.")] = None,
    coverage: Coverage = 0.5,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Save the mean and variance of many subjects' tensors."""
    paths = [path for place in subjects for path in find_images(place)]
    job = ImageJob([*paths, mask], plot, as_json)
    job.claim_tensors(output, to)
    job.claim_volumes(variance, counts)
    geometry = job.metric(metric)
    from geodesica import imaging

    with cluster(workers, scheduler) as clustered, progress_bars():
        reader = TensorReader(paths, convention, mask, clustered)
        result = imaging.atlas(reader.read(paths), coverage=coverage, metric=geometry)
    mean = result.mean
    size, spread = int(mean.mask.sum()), result.variance[mean.mask].mean()
    job.results |= {"subjects": len(paths), "voxels": size, "mean_variance": spread}
    job.results |= job.save_tensors(output, mean, to, reader.first.convention)
    job.save_volume(variance, result.variance, mean)
    job.save_volume(counts, result.n_subjects, mean)

    def figure(draw: Any) -> "Figure":
        shown = {"Colour FA": imaging.color_fa(mean), "Variance": result.variance, "Subjects": result.n_subjects}
        return draw.maps_figure(mean, shown, f"Atlas of {len(paths)} subjects")

    job.finish([f"Averaged {len(paths)} subjects in {size:,} voxels. The mean variance is {spread:.4g}."], figure)


def group_test(
    group_a: Annotated[Path, argument("GROUP_A", _GROUP)],
    group_b: Annotated[Path, argument("GROUP_B", _GROUP)],
    output: PValues = None,
    significant: Significant = None,
    statistic: Statistic = None,
    distance: Distance = None,
    level: Level = 0.05,
    permutations: Permutations = 999,
    seed: Seed = 0,
    coverage: Coverage = 0.8,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find the voxels where two groups of aligned subjects differ, with family-wise correction."""
    a, b = find_images(group_a), find_images(group_b)
    job = ImageJob([*a, *b, mask], plot, as_json)
    job.claim_volumes(output, significant, statistic, distance)
    check_level(level)
    geometry = job.metric(metric)
    from geodesica import imaging

    with cluster(workers, scheduler) as clustered, progress_bars():
        reader = TensorReader(a + b, convention, mask, clustered)
        options = {"n_permutations": permutations, "random_state": seed}
        result = imaging.group_test(reader.read(a), reader.read(b), coverage=coverage, metric=geometry, **options)
    volumes = output, significant, statistic, distance
    grid, found, count = report_voxels(job, result, reader.first.field.affine, level, volumes)
    job.results |= {"subjects": [len(a), len(b)]}
    lines = [
        f"{len(a)} against {len(b)} subjects, in {len(result.maxima):,} permutations.",
        f"They differ in {count}. The least p is {result.pvalue.min():.3g}.",
    ]
    title = f"Distance between the groups' means; outlined where p ≤ {level:g}"
    job.finish(lines, lambda draw: draw.region_figure(grid, found, title, volume=result.distance))


def report_voxels(
    job: ImageJob, result: "GroupTest", affine: "Array", level: float, paths: Sequence[Path | None]
) -> tuple["Field", "Array", str]:
    """Record a test, and save its p-values, hits, statistic and distance. Returns the grid, the hits and a count."""
    from geodesica.imaging import Field

    found, grid = result.significant(level), Field(result.distance, affine, result.mask)
    if result.least_pvalue > level:
        cause = f"No p-value can be below {result.least_pvalue:.3g} with these {len(result.maxima)} groupings."
        complain("Warning", f"{cause} Use more subjects or permutations.")
    size, hits = int(result.mask.sum()), int(found.sum())
    job.results |= {"voxels": size, "groupings": len(result.maxima), "level": level}
    job.results |= {"significant": hits, "min_pvalue": result.pvalue.min()}
    for path, volume in zip(paths, (result.pvalue, found, result.statistic, result.distance), strict=True):
        job.save_volume(path, volume, grid)
    return grid, found, f"{hits:,} of {size:,} voxels at the family-wise level {level:g}"


def find_images(place: Path) -> list[Path]:
    """A file, those that it lists, the images in a folder, or the files that a pattern matches."""
    from geodesica.io.file_lists import expand_list

    if place.is_dir() and place.suffix.lower() != ".zarr":
        paths = sorted(path for path in place.glob("[!.]*") if is_image(path))
    elif place.exists():
        paths = expand_list(place)
    else:  # a folder that exists is no pattern, whatever brackets its name has
        pattern = Path(glob.escape(str(place.parent)), place.name) if place.parent.is_dir() else place
        paths = sorted(map(Path, glob.glob(str(pattern))))
    if not paths:
        raise ValueError(f"No image is found at {place}. Name a file, a folder or a list of images, or a pattern.")
    return paths


class TensorReader:
    """Reads the subjects one at a time or, for a cluster, leaves that to its workers."""

    def __init__(self, paths: list[Path], convention: str | None, mask: Path | None, lazy: bool) -> None:
        seen: set[Path] = set()
        for path in paths:
            if path.resolve() in seen:
                raise ValueError(f"{path} is named twice. Give each subject once.")
            seen.add(path.resolve())
        self._paths, self._options, self._lazy = paths, (convention, mask), lazy
        self.first, self._done = load_tensors(paths[0], convention, mask), 0

    def read(self, paths: list[Path]) -> Iterator["Field"]:
        from geodesica.io import open_tensors, read_image

        (convention, mask), grid = self._options, self.first.field
        inside = read_image(mask) if mask and self._lazy else None
        for path in paths:
            if self._lazy:
                field: Field = open_tensors(path, convention, inside, like=grid)
            else:
                field = grid if path == self._paths[0] else load_tensors(path, convention, mask).field
            field = grid.reorder(field, f"Unlike {self._paths[0]}, {path}")
            self._done += 1
            report("Reading", self._done / len(self._paths))
            yield field
