"""`geodesica dti`. Like all commands, these import the library only when they run."""

import typer

from geodesica.cli import dti_computing, dti_fitting, dti_groups, dti_regions

app = typer.Typer(
    no_args_is_help=True, help="Fit, filter, segment and compare diffusion tensor images. Lengths are in world mm."
)
app.command("fit")(dti_fitting.fit)
app.command("convert")(dti_fitting.convert)
app.command("maps")(dti_regions.maps)
app.command("filter")(dti_computing.filter_tensors)
app.command("resample")(dti_computing.resample)
app.command("interpolate")(dti_computing.interpolate)
app.command("extrapolate")(dti_computing.extrapolate)
app.command("segment")(dti_regions.segment)
app.command("atlas")(dti_groups.atlas)
app.command("group-test")(dti_groups.group_test)
