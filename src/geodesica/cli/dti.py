"""`geodesica dti`. Like all commands, these import the library only when they run."""

import typer

from geodesica.cli import dti_computing, dti_files, dti_groups, dti_regions

app = typer.Typer(
    no_args_is_help=True, help="Fit, filter, segment and compare diffusion tensor images. Lengths are in world mm."
)
for _name, _command in {
    "fit": dti_files.fit,
    "convert": dti_files.convert,
    "maps": dti_regions.maps,
    "filter": dti_computing.filter_tensors,
    "resample": dti_computing.resample,
    "interpolate": dti_computing.interpolate,
    "extrapolate": dti_computing.extrapolate,
    "segment": dti_regions.segment,
    "atlas": dti_groups.atlas,
    "group-test": dti_groups.group_test,
}.items():
    app.command(_name)(_command)
