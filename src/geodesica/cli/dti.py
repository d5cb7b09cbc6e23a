"""`geodesica dti`."""

import typer

from geodesica.cli import (
    dti_filter,
    dti_fitting,
    dti_groups,
    dti_maps,
    dti_regression,
    dti_resample,
    dti_segment,
    dti_sparse,
    dti_template,
)

app = typer.Typer(
    no_args_is_help=True,
    help="Fit, filter, segment and compare diffusion tensor images (DTI). Lengths are in world mm.",
)
app.command("fit")(dti_fitting.fit)
app.command("convert")(dti_fitting.convert)
app.command("maps")(dti_maps.maps)
app.command("filter")(dti_filter.filter_tensors)
app.command("resample")(dti_resample.resample)
app.command("interpolate")(dti_sparse.interpolate)
app.command("extrapolate")(dti_sparse.extrapolate)
app.command("segment")(dti_segment.segment)
app.command("template")(dti_template.template)
app.command("atlas")(dti_groups.atlas)
app.command("group-test")(dti_groups.group_test)
app.command("test")(dti_regression.regression_test)
