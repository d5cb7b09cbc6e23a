from pathlib import Path

import numpy as np
import pytest

from geodesica import plot
from geodesica.learning import regression_test
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

METRIC = AffineInvariant(SPD(3))


def test_classify_recentres_and_holds_out_groups(run, rng):
    y, day = np.arange(90) % 2, np.arange(90) // 30
    coords = rng.normal(scale=0.1, size=(90, 6)) + np.outer(2 * y + 5 * day, [1, 0, 0, 1, 0, 1])
    np.savez("a.npz", covs=METRIC.chart(np.eye(3)).from_coords(coords), labels=np.array(["$l", "$r"])[y], day=day)
    assert run("classify", "a.npz", "--groups", "day", "--json")["accuracy"] < 0.7
    for model in "nearest", "tangent":
        found = run("classify", "a.npz", "--groups", "day", "--domains", "day", "--model", model, "--json")
        assert found["confusion"] == [[45, 0], [0, 45]]
        assert (found["classes"], found["fold_accuracies"], found["chance"]) == (["$l", "$r"], [1, 1, 1], 0.5)
    assert "--groups with one of: day" in run("classify", "a.npz", "--plot", "a.svg")
    assert "no model 'x'" in run("classify", "a.npz", "--model", "x", status=1)
    assert "within one group" in run("classify", "a.npz", "--labels", "day", "--groups", "day", status=1)
    np.save("ids.npy", np.arange(90))
    assert "90 classes" in run("classify", "a.npz", "--labels", "ids.npy", status=1)


def test_classify_holds_out_stretches_of_alike_samples(run, rng):
    walk = np.repeat(rng.normal(scale=0.3, size=(20, 6)), 15, axis=0) + rng.normal(scale=0.02, size=(300, 6))
    for coords, is_serial in (walk, True), (rng.normal(size=(300, 6)) + np.arange(300)[:, None] // 150, False):
        np.savez("a.npz", covs=METRIC.chart(np.eye(3)).from_coords(coords), labels=np.arange(300) // 150)
        assert ("stretches" in run("classify", "a.npz")) == is_serial


def test_a_drift_is_not_learnt_as_the_other_class(run, rng):
    y, drift = np.arange(400) % 2, np.repeat(rng.normal(scale=0.3, size=(5, 6)), 80, axis=0)
    np.savez("a.npz", covs=METRIC.chart(np.eye(3)).from_coords(drift + rng.normal(scale=0.03, size=(400, 6))), labels=y)
    for seed in "012":
        assert run("classify", "a.npz", "--model", "gaussian", "--seed", seed, "--json")["accuracy"] > 0.42


def test_the_edge_that_differs_is_named_and_drawn(run, rng):
    y, names = np.arange(40) % 2, ["=Fz", "$C3", "C4"]
    X = METRIC.chart(np.eye(3)).from_coords(rng.normal(scale=0.1, size=(40, 6)) + np.outer(y, np.eye(6)[4]))
    result = regression_test(METRIC, X, y, names=names, random_state=0)
    assert np.compress(result.coordinate_pvalues <= 0.01, result.coordinate_names).tolist() == ["$C3:C4"]
    places = np.array([[0, 1], [-1, 0], [1, 0]])
    for figure in plot.edges_figure(result, 0.01, places), plot.connectome_figure(X[1], names, places, n_edges=1):
        (line,) = figure.axes[1].collections[0].get_segments()
        assert line[[0, -1]].tolist() == places[1:].tolist()
    with pytest.raises(ValueError, match="one name for each of the 3"):
        regression_test(METRIC, X, y, names=names[1:])

    np.savez("a.npz", covs=X, channels=names)
    Path("t.csv").write_text("ill\n" + "\n".join(map(str, y)))
    assert "entry ($C3, C4)" in run("test", "a.npz", "t.csv", "--tested", "ill", "--channels", "channels")
