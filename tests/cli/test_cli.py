import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from plain import scattered_spd, spectral

from geodesica.manifolds import SE3, SO3, SPD


def test_demo(run, tmp_path):
    assert "Swelling" in run("demo")
    assert imread(tmp_path / "geodesica-demo.png").std() > 0.05
    affine, euclidean = run("demo", "--json", "--plot", "y.pdf", "--seed", 3)["metrics"].values()
    assert_allclose(affine["swelling"], 1)
    assert euclidean["swelling"] > 2
    assert affine["modes_leaving_cone"] == 0 < euclidean["modes_leaving_cone"]
    assert affine["log_likelihood"] > euclidean["log_likelihood"]


def test_stats_on_matrices(run, rng, tmp_path):
    points = scattered_spd(rng, 200, 3, 0.1)
    points[33] *= 9
    np.save("$x^$ [red].npy", points)
    results = run("stats", "$x^$ [red].npy", "--json", "--metric", "LogEuclidean", "--plot", "a.png")
    logs = spectral(np.log, points)
    assert (results["n"], results["skipped"], results["manifold"]) == (200, 0, "SPD(3)")
    assert_allclose(results["mean"], spectral(np.exp, logs.mean(axis=0)), atol=1e-12)
    assert_allclose(results["variance"], logs.var(axis=0).sum())
    assert results["outliers"][0]["index"] == 33
    assert imread(tmp_path / "a.png").std() > 0.05
    assert "$x^$ [red].npy" in run("stats", "$x^$ [red].npy")


@pytest.mark.parametrize("count", [1, 2, 40])
@pytest.mark.parametrize(
    ("manifold", "name"), [(SPD(1), "SPD(1)"), (SPD(12), "SPD(12)"), (SO3(), "SO(3)"), (SE3(), "SE(3)")]
)
def test_stats_names_the_manifold(run, manifold, name, count):
    np.save("a.npy", manifold.random_point(count, 0))
    assert name in run("stats", "a.npy", "--plot", "a.svg")


def test_rank_deficient_covariances(run):
    centring = np.eye(4) - 1 / 4
    points = centring @ SPD(4).random_point(30, 0) @ centring
    np.save("a.npy", points)
    assert "sample 0 is not positive definite: it has rank 3 of 4" in run("stats", "a.npy", status=1)
    assert run("stats", "a.npy", "--common-range", "--json")["manifold"] == "SPD(3)"
    points[4] = np.nan
    np.save("a.npy", points)
    assert run("stats", "a.npy", "--shrink", 0.01, "--skip-invalid", "--json")["skipped"] == 1


def test_length_scale(run, tmp_path):
    (tmp_path / "a.txt").write_text("0 0 0 0 0 0 0 1\n1 4 0 0 0 0 0 1\n2 0 0 0 0 0 0 0\n")
    assert "line 3" in run("stats", "a.txt", status=1)
    results = run("stats", "a.txt", "--length-scale", 4, "--skip-invalid", "--json")
    assert_allclose([results["variance"], results["rms_translation"], results["skipped"]], [0.25, 2, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.npy"], "Error: missing.npy: "),
        (["."], "directory"),
        (["a.npy", "--metric", "bi-invariant"], "Choose from: affine-invariant"),
        (["a.npy", "--length-scale", 2], "applies to poses"),
        (["a.npy", "--plot", "a.npy"], "overwrite"),
        (["a.npy", "--plot", "a.doc"], ".png"),
        (["a.npy", "--plot", "nowhere/a.png"], "folder"),
    ],
)
def test_errors_are_plain_and_leave_no_file(run, tmp_path, arguments, message):
    np.save("a.npy", SPD(3).random_point(5, 0))
    assert message in run("stats", *arguments, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]


def test_real_files(run, shared_data):
    counts = {
        "eeg": 600,
        "emg": 2304,
        "KITTI": 4541,
        "V102.": 807,
        "V102_": 1671,
        "freiburg1_xyz-g": 3000,
        "park": 1661,
    }
    for start, count in counts.items():
        for path in [*shared_data.glob(f"spd/{start}*"), *shared_data.glob(f"poses/{start}*")] or [None]:
            assert run("stats", path, "--json")["n"] == count


def test_compare(run, rng, tmp_path):
    labels = np.repeat(["a", "b"], 150)
    points = scattered_spd(rng, 300, 3, 0.3) * np.where(labels == "a", 1, 3)[:, None, None]
    points[7] = np.nan
    np.savez("data.npz", covs=points, labels=labels, subject=np.arange(300) % 10)
    options = ["data.npz", "--skip-invalid", "--folds", 2, "--metric", "affine,euclidean"]
    text = run("compare", *options, "--plot", "compare.png")
    assert "favour affine-invariant" in text
    assert "use --groups with one of: subject" in text
    assert imread(tmp_path / "compare.png").std() > 0.05
    results = run("compare", *options, "--groups", "subject", "--json")
    assert (results["n"], results["skipped"], results["best"]) == (299, 1, "affine-invariant")
    assert results["metrics"][0]["accuracy"] > 0.9

    (tmp_path / "classes.csv").write_text("\ufeffclass\r\n" + "\r\n".join(labels), "utf-8", newline="")
    from_text = run("compare", *options, "--groups", "subject", "--labels", "classes.csv", "--json")
    assert from_text["metrics"] == results["metrics"]
    assert "It offers: labels, subject" in run("compare", *options, "--groups", "run", status=1)
    (tmp_path / "short.txt").write_text("a\nb\n")
    assert "has 2 labels" in run("compare", *options, "--labels", "short.txt", status=1)


def test_compare_on_poses(run):
    np.save(
        "poses.npy", SE3().group_exp(np.random.default_rng(0).normal(size=(400, 6)) * [0.4, 0.4, 0.4, 0.1, 1, 0.01])
    )
    results = run("compare", "poses.npy", "--json", "--plot", "poses.svg", "--folds", 2)
    assert [score["name"] for score in results["metrics"]] == ["left-invariant", "right-invariant"]
    assert results["metrics"][0]["swelling"] is None
