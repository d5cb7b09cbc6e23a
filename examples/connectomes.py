"""The pictures of docs/connectomes.md."""

import numpy as np
from pictures import data, save

from geodesica import plot
from geodesica.learning import FrechetMean, regression_test
from geodesica.signals import Correlations

cohort = dict(np.load(data("cni_aal.npz")))
series = [scan[:, :20].T for scan in np.split(cohort["ts"], cohort["lengths"].cumsum()[:-1])]
areas = "Precentral SupFrontal SupOrbital MidFrontal MidOrbital Opercular Triangular InfOrbital Rolandic SuppMotor"
regions = [f"{area} {side}" for area in areas.split() for side in "LR"]
connectomes = Correlations().fit_transform(series)
save(plot.connectome_figure(FrechetMean("off-log").fit(connectomes).mean_, regions, n_edges=30), "connectome.png")

results = {}
for tested in "adhd", "age", "male":
    confounds = {name: cohort[name] for name in ("adhd", "age", "male") if name != tested}
    results[tested] = found = regression_test(
        "affine-invariant", connectomes, cohort[tested], confounds, names=regions, random_state=0
    )
    print(tested, found.pvalue, np.compress(found.coordinate_pvalues <= 0.05, found.coordinate_names))
save(plot.edges_figure(results["age"]), "edges.png")
