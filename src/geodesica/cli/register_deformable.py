"""`geodesica register deformable`."""

from pathlib import Path
from typing import Annotated

from geodesica.cli.image_kinds import claim_image, kind_of, load_any, metric_of, save_image
from geodesica.cli.images import Convention, ImageJob, Metric, To
from geodesica.cli.options import Json, Plot, argument, file_option
from geodesica.cli.output import progress_bars
from geodesica.cli.transforms import load_transform

_Mask = Annotated[Path | None, file_option("Use only its voxels where this image is not zero.")]


def deformable(
    source: Annotated[Path, argument("SOURCE", "The image to warp: tensors, a diffusion scan, or a map.")],
    target: Annotated[Path, argument("TARGET", "The fixed image. Against a map, tensors give FA, a scan b = 0.")],
    warp: Annotated[
        Path | None, file_option("Save the field with which 'dti resample', ANTs and Slicer put SOURCE onto TARGET.")
    ] = None,
    inverse_warp: Annotated[Path | None, file_option("Save the one that puts TARGET onto SOURCE.")] = None,
    resampled: Annotated[Path | None, file_option("Save SOURCE on the grid of TARGET.")] = None,
    jacobian: Annotated[Path | None, file_option("Save the factor by which the warp enlarges each voxel.")] = None,
    init: Annotated[Path | None, file_option("Start from this transform, as 'register --output' saves it.")] = None,
    source_mask: _Mask = None,
    target_mask: _Mask = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register two images by a smooth, invertible (diffeomorphic) warp."""
    job = ImageJob([source, target, init, source_mask, target_mask], plot, as_json)
    job.claim((".nii", ".nii.gz"), warp, inverse_warp)
    job.claim_volumes(jacobian)
    kinds = kind_of(source, convention), kind_of(target, convention)
    claim_image(job, resampled, to, maps=(maps := "map" in kinds))
    geometry = metric_of(job, metric, maps=maps)
    import numpy as np

    from geodesica.imaging import resample
    from geodesica.io import write_deformation
    from geodesica.registration import register_deformable

    with progress_bars():
        moving, written = load_any(source, kinds[0], convention, source_mask, maps=maps)
        fixed = load_any(target, kinds[1], convention, target_mask, maps=maps).field
        result = register_deformable(moving, fixed, geometry, init=load_transform(init, moving, fixed))
        if resampled is not None:
            save_image(job, resampled, resample(moving, fixed, result, geometry), to, written)
        if inverse_warp is not None:
            backward = result.inverse()
            job.save(inverse_warp, lambda draft: write_deformation(backward, draft))
    job.save(warp, lambda draft: write_deformation(result, draft))
    job.save_volume(jacobian, factors := result.jacobian_determinant(), fixed)
    inside = fixed.mask & (fixed.values != 0) if maps else fixed.mask
    here = fixed.to_world(np.argwhere(inside))
    basis, there = np.column_stack([here - here.mean(axis=0), np.ones(len(here))]), result.apply_inverse(here)
    beyond = np.linalg.norm(there - basis @ np.linalg.lstsq(basis, there)[0], axis=1)
    rms, (least, most) = np.sqrt(np.mean(beyond**2)), np.quantile(factors[inside], [0, 1])
    job.results |= {"displacement": {"rms": rms, "max": beyond.max()}, "jacobian": {"min": least, "max": most}}
    title = f"{source.name} onto {target.name}"
    lines = [
        f"{title}, by the {job.results['metric']} metric",
        f"Beyond an affine transform, the anatomy moves {rms:.3g} mm RMS, and {beyond.max():.3g} mm at most.",
        f"Its volume changes by factors from {least:.2f} to {most:.2f}.",
    ]
    job.finish(lines, lambda draw: draw.deformation_figure(moving, fixed, result, title))
