"""`geodesica dti maps`."""

from pathlib import Path
from typing import Annotated

from geodesica.cli.images import Convention, ImageJob, Mask, TensorFile, load_tensors
from geodesica.cli.options import Json, Plot, file_option
from geodesica.cli.output import progress_bars, table


def maps(
    tensors: TensorFile,
    fa: Annotated[Path | None, file_option("Save fractional anisotropy (FA).")] = None,
    md: Annotated[Path | None, file_option("Save mean diffusivity (MD).")] = None,
    ad: Annotated[Path | None, file_option("Save axial diffusivity.")] = None,
    rd: Annotated[Path | None, file_option("Save radial diffusivity.")] = None,
    v1: Annotated[Path | None, file_option("Save the principal direction in world RAS axes, as three volumes.")] = None,
    color_fa: Annotated[Path | None, file_option("Save colour FA, as three volumes.")] = None,
    ga: Annotated[Path | None, file_option("Save geodesic anisotropy.")] = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Summarise and save maps of anisotropy, diffusivity and direction."""
    job = ImageJob([tensors, mask], plot, as_json)
    job.claim_volumes(fa, md, ad, rd, v1, color_fa, ga)
    import numpy as np

    from geodesica import imaging

    with progress_bars():
        loaded = load_tensors(tensors, convention, mask)
        field, rows, volumes = loaded.field, [], {}
        job.results |= loaded.counts
        for key, name, function, path in [
            ("fa", "FA", imaging.fractional_anisotropy, fa),
            ("md", "MD", imaging.mean_diffusivity, md),
            ("ad", "AD", imaging.axial_diffusivity, ad),
            ("rd", "RD", imaging.radial_diffusivity, rd),
            (None, "Principal direction", imaging.principal_direction, v1),
            (None, "Colour FA", imaging.color_fa, color_fa),
            ("ga", "Geodesic anisotropy", imaging.geodesic_anisotropy, ga),
        ]:
            if key or path or plot:
                volumes[name] = function(field)
                job.save_volume(path, volumes[name], field)
            if key:
                values = volumes[name][field.mask]
                low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
                job.results[key] = {"mean": values.mean(), "median": median, "p5": low, "p95": high}
                rows.append([name, *(f"{value:.3g}" for value in job.results[key].values())])
    summary = table([f"{job.results['voxels']:,} voxels", "mean", "median", "5%", "95%"], rows, labelled=True)
    job.finish([summary], lambda draw: draw.maps_figure(field, volumes, tensors.name))
