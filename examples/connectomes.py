"""The pictures of docs/connectomes.md, from its own examples."""

from pictures import run_page, save

from geodesica import plot

found = run_page("connectomes.md")
save(plot.connectome_figure(found["mean"], found["regions"], n_edges=30), "connectome.png")
save(plot.edges_figure(found["ageing"]), "edges.png")
