"""Images for the commands that take any kind: a map, tensors, or a diffusion-weighted scan."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from geodesica.cli.images import ImageJob, Loaded, load_tensors, masked
from geodesica.cli.output import complain

if TYPE_CHECKING:
    from geodesica.imaging import Field
    from geodesica.metrics import RiemannianMetric

Kind = Literal["map", "tensors", "scan"]


def kind_of(path: Path, convention: str | None) -> Kind:
    from geodesica.io.images import read_volume

    if path.suffix.lower() == ".zarr":
        return "tensors"
    volume = read_volume(path)
    if (count := volume.volumes.shape[3]) == 1:
        return "map"
    if count == 6 or "matrix" in volume.kind.lower() or (count == 7 and convention):
        return "tensors"
    if count < 6:
        raise ValueError(f"{path} holds {count} volumes. Give one of them, a map, tensors or a diffusion scan.")
    return "scan"


def load_numbers(path: Path, kind: Kind, convention: str | None, mask: Path | None = None) -> "Field":
    """A map as it is, the FA of tensors, or the mean of a scan's unweighted volumes."""
    from geodesica.imaging import Field, fractional_anisotropy
    from geodesica.io import read_dwi, read_image

    if kind == "tensors":
        complain("Note", f"{path} holds tensors: their FA is used.")
        tensors = load_tensors(path, convention).field
        return masked(Field(fractional_anisotropy(tensors), tensors.affine), mask)
    if kind == "scan":
        dwi = read_dwi(path)
        unweighted = dwi.bvals <= dwi.bvals.min() + 0.05 * dwi.bvals.max()
        complain("Note", f"{path} is a diffusion scan: the mean of its volumes at b = {dwi.bvals.min():g} is used.")
        return masked(Field(dwi.signal[..., unweighted].mean(axis=-1, dtype=float), dwi.affine), mask)
    if (image := read_image(path)).n_invalid:
        complain("Note", f"{image.n_invalid:,} voxels of {path} are not finite: left out.")
    return image if mask is None else Field(image.values, image.affine, masked(image, mask).mask)


def load_any(path: Path, kind: Kind, convention: str | None, mask: Path | None = None, *, maps: bool) -> Loaded:
    """Numbers if `maps`, and else tensors, which are fitted to a scan as by `dti fit`."""
    if maps:
        return Loaded(load_numbers(path, kind, convention, mask), None)
    if kind == "tensors":
        return load_tensors(path, convention, mask)
    from geodesica.imaging import Field, fit_tensors
    from geodesica.io import read_dwi, read_image

    dwi, inside = read_dwi(path), None if mask is None else read_image(mask)
    try:
        fit = fit_tensors(dwi, inside)
    except ValueError as error:
        raise ValueError(f"Cannot fit {path}: {error} Fit it with 'dti fit' first.") from None
    return Loaded(Field(fit.values, fit.affine, fit.mask), None)


def metric_of(job: ImageJob, name: str | None, *, maps: bool) -> "RiemannianMetric | None":
    if not maps:
        return job.metric(name)
    if not "euclidean".startswith((name or "").lower()):
        raise ValueError("Maps of numbers have only the Euclidean metric. Leave out --metric.")
    job.results["metric"] = "euclidean"
    return None


def claim_image(job: ImageJob, path: Path | None, to: str | None, *, maps: bool) -> None:
    if maps:
        job.claim_volumes(path)
    elif path is not None:
        job.claim_tensors(path, to)


def save_image(job: ImageJob, path: Path | None, field: "Field", to: str | None, inherited: str | None) -> None:
    from geodesica.io import write_image

    if path is not None and field.point_shape:
        job.results |= job.save_tensors(path, field, to, inherited)
    elif path is not None:
        job.results["output"] = str(path)
        job.save(path, lambda draft: write_image(field, draft))
