"""Draw the results of the page on correlations, spectra, angles and shares, by running its examples."""

from pictures import run_page, save

from geodesica import plot

found = run_page("matrix-spaces.md")

save(plot.matrix_modes_figure(found["pca"]), "connectome-modes.png")
save(plot.coherence_figure(found["means"], ["TP9", "AF7", "AF8", "TP10", "AUX"]), "coherence.png")
centres = [found["fisher"].mean(group) for group in found["groups"]]
save(plot.simplex_figure(found["shares"], found["flicker"], centres, ["10 Hz", "20 Hz", "30 Hz"]), "ternary.png")
clusters = found["clusters"]
save(plot.torus_figure(found["torsions"], clusters.labels_, clusters.cluster_centers_), "ramachandran.png")
