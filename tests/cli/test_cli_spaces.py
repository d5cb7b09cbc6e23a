"""`--manifold`, and landmark files as shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from geodesica import manifolds, metrics
from geodesica.cli.datasets import ManifoldName
from geodesica.cli.spaces import SPACES

EXAMPLES = {
    "spd": metrics.AffineInvariant(manifolds.SPD(3)),
    "hpd": metrics.AffineInvariant(manifolds.HPD(2)),
    "fixed-rank-psd": metrics.BuresWasserstein(manifolds.FixedRankPSD(4, 2)),
    "correlation": metrics.OffLog(manifolds.Correlation(3)),
    "so": metrics.BiInvariant(manifolds.SO(4)),
    "se": metrics.LeftInvariant(manifolds.SE(2)),
    "grassmann": metrics.PrincipalAngles(manifolds.Grassmann(4, 2)),
    "stiefel": metrics.Canonical(manifolds.Stiefel(4, 2)),
    "kendall-shapes": metrics.Procrustes(manifolds.KendallShapes(4, 2)),
    "euclidean-space": metrics.Euclidean(manifolds.EuclideanSpace(3)),
    "sphere": metrics.Round(manifolds.Sphere(2)),
    "torus": metrics.Euclidean(manifolds.Torus(3)),
    "simplex": metrics.FisherSimplex(manifolds.Simplex(2)),
    "hyperboloid": metrics.Hyperbolic(manifolds.Hyperboloid(2)),
    "poincare-ball": metrics.Hyperbolic(manifolds.PoincareBall(3)),
}


@pytest.fixture
def fail(run):
    return lambda *arguments: " ".join(run(*arguments, status=1).split())


def symmetric_about_a_point(metric, rng, count=8):
    """Samples, their mean and their variance."""
    centre, coords = metric.manifold.random_point(1, 0)[0], rng.normal(scale=0.05, size=(count, metric.manifold.dim))
    return metric.chart(centre).from_coords(np.vstack([coords, -coords])), centre, np.square(coords).sum() / count


@pytest.mark.parametrize("name", SPACES)
def test_stats_reaches_every_space(run, rng, name):
    points, centre, variance = symmetric_about_a_point(metric := EXAMPLES[name], rng)
    np.savez("a.npz", points=points, labels=np.arange(16) % 2)
    results = run("stats", "a.npz", "--manifold", name, "--json")
    mean = np.array(results["mean"]) @ [1, 1j] if name == "hpd" else results["mean"]
    assert results["manifold"] == repr(metric.manifold)
    assert metric.dist(mean, centre) < 1e-7
    assert_allclose(results["variance"], variance)
    assert SPACES[name].noun in run("stats", "a.npz", "--manifold", results["manifold"])
    assert name in ManifoldName.__metadata__[0].help


@pytest.mark.parametrize("name", ["correlation", "simplex", "poincare-ball", "se"])
def test_pictures(run, rng, name, tmp_path):
    np.save("a.npy", symmetric_about_a_point(EXAMPLES[name], rng)[0])
    run("stats", "a.npy", "--manifold", name, "--plot", "a.svg")
    assert (tmp_path / "a.svg").stat().st_size


def test_compare_and_test_on_correlations_of_covariances(run, fail, rng, tmp_path):
    labels = np.arange(30) % 2
    signals = rng.normal(size=(30, 3, 80)) + rng.normal(size=(30, 1, 80)) * 2 * labels[:, None, None]
    np.savez("a.npz", covs=signals @ signals.mT, labels=labels)
    assert "use --project or --skip-invalid" in fail("compare", "a.npz", "--manifold", "corr")
    scores = run("compare", "a.npz", "--manifold", "corr", "--project", "--folds", 2, "--json")["metrics"]
    assert [score["name"] for score in scores] == ["off-log", "log-scaled", "euclidean-cholesky"]
    assert all(score["accuracy"] == 1 for score in scores)
    (tmp_path / "t.csv").write_text("\n".join(["group", *"ab" * 15]))
    options = "--tested", "group", "--manifold", "correlation", "--project", "--permutations", 99, "--json"
    assert run("test", "a.npz", "t.csv", *options)["pvalue"] == 0.01


def test_a_planar_graph_is_refused_as_such(fail, tmp_path):
    (tmp_path / "a.g2o").write_text("VERTEX_SE2 0 0 0 0\nVERTEX_SE2 1 1 0 0\nEDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\n")
    assert "is a 2-D graph" in fail("stats", "a.g2o", "--manifold", "se")


def test_tables_of_angles(run, fail, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,Phi (rad),psi,age\n1,3.0,0.1,50\n2,-3.0,0.3,60\n3,NA,0,1\n4,3.14159265,0.2,70\n"
    )
    (tmp_path / "b.csv").write_text("id,phi,psi\n1,3.0,0.1\n2,-3.0,0.3\n3,3.14159265,0.2\n")
    assert "line 4" in fail("stats", "a.csv", "--manifold", "torus", "--key", "phi,psi")
    assert "no header with" in fail("stats", "a.csv", "--manifold", "torus", "--key", "omega")
    for given in (["a.csv", "--key", "Phi,psi", "--skip-invalid"], ["b.csv"]):
        assert_allclose(np.abs(run("stats", *given, "--manifold", "torus", "--json")["mean"]), [np.pi, 0.2])


def write_landmarks(path, points, labels):
    rows = [f"n,{x},{y},{z},0,0,0,1,1,1,0,{label},," for (x, y, z), label in zip(points, labels, strict=True)]
    head = "# Markups fiducial file version = 4.10\n# CoordinateSystem = 0\n"
    path.write_text(
        head + "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n" + "\n".join(rows)
    )


def test_landmark_files_are_shapes_whatever_their_pose_size_and_order(run, fail, rng, tmp_path):
    points, _, variance = symmetric_about_a_point(metrics.Procrustes(manifolds.KendallShapes(5, 3)), rng, 2)
    for k, turn in enumerate(Rotation.from_rotvec(rng.normal(size=(4, 3)))):
        order = rng.permutation(5)
        write_landmarks(tmp_path / f"{k}.fcsv", turn.apply(points[k])[order] * (k + 9) + k, np.array([*"abcde"])[order])
    (tmp_path / "all.txt").write_text("0.fcsv\n1.fcsv\n2.fcsv\n3.fcsv\n")
    assert_allclose(run("stats", "all.txt", "--json")["variance"], variance)
    for cause, landmarks, labels in [
        ("has the landmark 'e'", points[0, :4], "abcd"),
        ("bad.fcsv has 4 landmarks", points[0, :4], "wxyz"),
        ("bad.fcsv is not a pre-shape", np.ones((5, 3)), "abcde"),
    ]:
        write_landmarks(tmp_path / "bad.fcsv", landmarks, labels)
        assert cause in fail("stats", "all.txt", "bad.fcsv")
    assert "one shape" in fail("stats", "0.fcsv")


def test_flat_landmarks_differ_from_their_mirror_image(run, tmp_path):
    (tmp_path / "a.txt").write_text("0.5 0.5\n4.5 0.5\n1.5 2.5\n")
    (tmp_path / "b.txt").write_text("0.5 0.5 0\n4.5 0.5 0\n1.5 -1.5 0\n")
    results = run("stats", "a.txt", "b.txt", "--manifold", "kendall", "--json")
    assert results["manifold"] == "KendallShapes(3, 2)"
    assert results["rms_distance"] > 0.1


@pytest.mark.parametrize("d", [2, 3])
def test_files_of_many_specimens(run, fail, rng, tmp_path, d):
    points, _, variance = symmetric_about_a_point(metrics.Procrustes(manifolds.KendallShapes(5, d)), rng, 2)
    pixels = np.r_[300 * points + 400, np.full((1, 5, d), 7.0)]
    pixels[4, 2] = -1
    curve = "CURVES=1\nPOINTS=1\n3 4\nIMAGE=a 1.jpg\nSCALE=0.1\n"
    blocks = [
        "LM3=5\n".replace("3", "3" * (d - 2)) + "".join(" ".join(map(str, row)) + "\n" for row in one) + curve
        for one in pixels
    ]
    for name, text in [("a.TPS", blocks[:3]), ("b.tps", blocks[3:]), ("cut.tps", [blocks[0], blocks[1][:12]])]:
        (tmp_path / name).write_text("".join(text), newline="\r\n")
    assert "b.tps, line 12: the specimen is not finite" in fail("stats", "a.TPS", "b.tps")
    assert_allclose(run("stats", "a.TPS", "b.tps", "--skip-invalid", "--json")["variance"], variance)
    assert "cut.tps, line 12" in fail("stats", "cut.tps")
    for form, axes in [("{0}{1}", (0, 1, 2)), ("{0}_{1}", (0, 2, 1)), ("LM{1}.{0}", (0, 1, 2))]:
        names = np.array([[[form.format(axis, k) for axis in "xyz"[:d]] for k in range(5)]])
        header = ",".join(["age", *names.transpose(axes).ravel()])
        rows = np.c_[[9, 3, 4, 7], pixels[:4].transpose(axes).reshape(4, -1)]
        np.savetxt("a.csv", rows, delimiter=",", header=header, comments="")
        assert_allclose(run("stats", "a.csv", "--manifold", "kendall", "--json")["variance"], variance)


def test_a_list_may_name_tables(run, rng, tmp_path):
    points, _, variance = symmetric_about_a_point(EXAMPLES["kendall-shapes"], rng, 2)
    for k, one in enumerate(points):
        np.savetxt(f"{k}.csv", one, delimiter=",")
    (tmp_path / "all.txt").write_text("0.csv\n1.csv\n2.csv\n3.csv\n")
    assert_allclose(run("stats", "all.txt", "--manifold", "kendall", "--json")["variance"], variance)


def test_connectomes_without_a_diagonal_are_not_projected(fail):
    np.save("a.npy", manifolds.Correlation(4).random_point(9, 0) - np.eye(4))
    assert "sample 0 has zeros on its diagonal" in fail("stats", "a.npy", "--manifold", "correlation", "--project")


def test_several_files_are_read_in_chunks(run, fail, rng):
    pytest.importorskip("dask")
    points, _, variance = symmetric_about_a_point(EXAMPLES["simplex"], rng)
    np.save("a.npy", 100 * points[:9])
    np.savez("b.npz", counts=np.vstack([100 * points[9:], [np.nan, 1, 1]]))
    options = "a.npy", "b.npz", "--manifold", "simplex", "--project"
    assert "sample 7 of b.npz" in fail("stats", *options)
    assert_allclose(run("stats", *options, "--skip-invalid", "--json")["variance"], variance)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "name it with --manifold"),
        (["--project"], "Name it with --manifold"),
        (["--manifold", "s"], "Choose from: spd"),
        (["--manifold", "spd"], "have shape (4, 2), but points of spd have (n, n)"),
        (["--manifold", "Grassmann(4, 3)"], "would lie on Grassmann(4, 2)"),
        (["--manifold", "stiefel"], "sample 0 does not have orthonormal columns"),
        (["--manifold", "kendall", "--metric", "round"], "Choose from: procrustes"),
        (["--manifold", "kendall", "--shrink", "0.1"], "only covariances"),
    ],
)
def test_what_does_not_fit_is_refused(fail, rng, options, cause):
    np.save("a.npy", rng.normal(size=(9, 4, 2)))
    assert cause in fail("stats", "a.npy", *options)
