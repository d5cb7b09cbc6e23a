import numpy as np
import pytest
from graphs import SIGMAS, G, complete, relative, simulate
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from scipy.spatial.transform import Rotation

from geodesica.io import PoseGraph, read_pose_graph, read_poses, write_pose_graph
from geodesica.manifolds import to_quaternion
from geodesica.registration import register_multiple

gtsam = optional("gtsam")

COMMAND = "register", "multiple"
INFORMATION = "10 0 0 0 1 0 20 0 0 0 0 30 0 0 0 400 0 0 800 0 1200"
TEXT = f"""VERTEX_SE3:QUAT 20 1.5 0 0 0 0 0.6 0.8
VERTEX_SE3:QUAT 7 0 0 0 0 0 0 1
VERTEX_SE3:QUAT 300 1.5 2 0 0 0 0 1
FIX 20
EDGE_SE3:QUAT 7 20 1.5 0 0 0 0 0.6 0.8 {INFORMATION}
EDGE_SE3:QUAT 300 7 -1.5 -2 0 0 0 0 1 {INFORMATION}
EDGE_SE3:QUAT 20 300 1.92 0.56 0 0 0 -0.6 0.8 {INFORMATION}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.g2o").write_text(text, encoding="utf-8", newline="")
        return read_pose_graph(tmp_path / "a.g2o", **options)

    return read


def test_information_weighs_twists_as_g2o_weighs_its_error(read, rng):
    graph = read(TEXT)
    assert (graph.pairs.tolist(), graph.ids.tolist(), graph.fixed) == ([[0, 1], [2, 0], [1, 2]], [7, 20, 300], (1,))
    assert_allclose(relative(graph.poses, graph.pairs), graph.transforms, atol=1e-12)
    information = np.diag([10.0, 20, 30, 400, 800, 1200])
    information[0, 4] = information[4, 0] = 1
    for twist in 1e-6 * rng.normal(size=(5, 6)):
        gap = G.group_exp(twist)
        error = np.append(gap[:3, 3], to_quaternion(gap[:3, :3])[:3])
        assert_allclose(twist @ np.linalg.solve(graph.covariances[0], twist), error @ information @ error, rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffEdges of run 3\n\n# a comment\n" + TEXT.replace("\n", " \r\n\r\n"),
        TEXT.lower().replace(" ", "\t"),
        TEXT.replace(" ", ","),
        TEXT.replace(" ", ";").replace(".", ","),
        "\n".join(f"  {line} # note" for line in reversed(TEXT.splitlines())),
    ],
)
def test_ordinary_variations(read, text):
    expected, graph = read(TEXT), read(text)
    order = np.argsort(graph.pairs[:, 0])[expected.pairs[:, 0]]
    for name in "pairs", "transforms", "covariances":
        assert_array_equal(getattr(graph, name)[order], getattr(expected, name))
    assert_array_equal(graph.poses, expected.poses)


@pytest.mark.parametrize(
    "edge", ["EDGE_SE2 4 9 1 2 0.5 10 1 2 20 3 30", "EDGE2 4 9 1 2 0.5 10 1 20 30 2 3\nEQUIV 4 9"], ids=["g2o", "TORO"]
)
def test_planar_files(edge, read, tmp_path):
    tag = edge.split()[0].replace("EDGE", "VERTEX")
    graph = read(f"Edge list\n{tag} 4 0 0 0\n{tag} 9 1 2 0.5\n{edge}\nFIX 9")
    assert_allclose(graph.transforms[0], [[np.cos(0.5), -np.sin(0.5), 1], [np.sin(0.5), np.cos(0.5), 2], [0, 0, 1]])
    assert_allclose(np.linalg.inv(graph.covariances[0]), [[30, 2, 3], [2, 10, 1], [3, 1, 20]])
    write_pose_graph(graph, tmp_path / "b.g2o")
    for ours, expected in zip(read_pose_graph(tmp_path / "b.g2o"), graph, strict=True):
        assert_allclose(ours, expected, atol=1e-12)
    assert_allclose(read("EDGE2 4 9 1 2 0.5 10 0 0 20 0 40").covariances[0].diagonal(), [1 / 40, 1 / 10, 1 / 20])
    factors, values = gtsam.readG2o(str(tmp_path / "b.g2o"), False)
    assert_allclose(values.atPose2(9).matrix(), graph.poses[1])
    assert_allclose(np.roll(factors.at(0).noiseModel().covariance(), 1, axis=(0, 1)), graph.covariances[0])


@pytest.mark.parametrize("line", ["VERTEX_SE2 {} 1 2 0.5", "VERTEX2 {} 1 2 0.5", "VERTEX3 {} 1 2 0 0 0 0.5"])
def test_vertices_as_a_trajectory(line, tmp_path):
    (path := tmp_path / "a.g2o").write_text(f"Vertex list\n{line.format(4)}\n{line.format(9)}\nFIX 4")
    times, poses = read_poses(path)
    assert_array_equal(times, [4, 9])
    assert_allclose(poses[1], gtsam.Pose3(gtsam.Pose2(1, 2, 0.5)).matrix(), atol=1e-15)
    path.write_text("EDGE_SE2 4 9 1 2 0.5 10 1 2 20 3 30")
    with pytest.raises(ValueError, match="no VERTEX_SE2 line"):
        read_poses(path)


def test_toro_in_space(read, tmp_path):
    edge = "EDGE3 0 1 1 2 3 0.1 0.7 -2"
    assert_array_equal(read(edge).covariances, [np.eye(6)])
    graph = read(f"{edge} {INFORMATION}")
    assert_allclose(graph.transforms[0, :3, :3], Rotation.from_euler("xyz", [0.1, 0.7, -2]).as_matrix())
    assert_allclose(np.linalg.inv(graph.covariances[0]).diagonal(), [400, 800, 1200, 10, 20, 30])
    factor = gtsam.load3D(str(tmp_path / "a.g2o"))[0].at(0)
    assert_allclose(factor.measured().matrix(), graph.transforms[0], atol=1e-12)
    theirs = read_pose_graph(tmp_path / "a.g2o", "gtsam").covariances[0]
    assert_allclose(factor.noiseModel().covariance(), theirs, atol=1e-12)


def test_vertices_may_be_absent_idle_or_have_huge_ids(read):
    assert read(TEXT[TEXT.index("EDGE") :]).poses is None
    assert read(TEXT.replace(" 300 ", f" {2**62 + 1} ")).ids[-1] == 2**62 + 1
    with pytest.warns(UserWarning, match="no edge names, first 9"):
        assert len(read(TEXT + "VERTEX_SE3:QUAT 9 0 0 0 0 0 0 1").poses) == 3


def test_a_direction_without_information_has_no_say(read):
    blind = "EDGE_SE3:QUAT 7 20 1.5 0 5 0 0 0.6 0.8 1 0 0 0 0 0 1 0 0 0 0 0 0 0 0 1 0 0 1 0 1"
    graph = read(TEXT + blind)
    assert_allclose(register_multiple(*graph[:3]).poses, graph.poses, atol=1e-6)


def test_covariances_of_many_edges_on_any_scale(rng, tmp_path):
    roots = rng.normal(size=(1500, 6, 9)) * 10.0 ** rng.integers(-5, 5, (1500, 6, 1))
    information = roots @ roots.mT
    rows = np.hstack([np.tile([0, 1, 0, 0, 0, 0, 0, 0, 1], (1500, 1)), information[:, *np.triu_indices(6)]])
    np.savetxt(tmp_path / "a.g2o", rows, "EDGE_SE3:QUAT" + " %.17g" * 30)
    covariances = np.roll(read_pose_graph(tmp_path / "a.g2o", "gtsam").covariances, 3, axis=(1, 2))
    assert_array_equal(covariances, covariances.mT)
    basis = np.linalg.qr(roots.mT).Q
    assert_allclose(roots.mT @ covariances @ roots, basis @ basis.mT, atol=1e-10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-20], "line 7: it has 2"),
        (TEXT + "EDGE_SE3:QU", "line 8: 'EDGE_SE3:QU' is not"),
        ("*" + TEXT, "line 1: '.VERTEX_SE3:QUAT' is not"),
        (TEXT + "EDGE_SE3:QUAT", "line 8"),
        (TEXT.replace(f"0.6 0.8 {INFORMATION}", "0.6", 1), "line 5: EDGE_SE3:QUAT takes 30"),
        ("VERTEX_SE2 0 0 0 0\n" + TEXT, "line 1: 'VERTEX_SE2' is not VERTEX_SE3:QUAT"),
        ("EDGE_SE2 0 1 0 0 0 1 0 0 1 0\n", "line 1: EDGE_SE2 takes 11"),
        ("EDGE2 0 1 0 0 0 1 5 1 1 0 0\n", "line 1: .* must be xx xy yy θθ xθ yθ"),
        (TEXT + "VERTEX_TRACKXYZ 9 0 0 0", "line 8"),
        (TEXT[: TEXT.index("FIX")], "no EDGE_SE3:QUAT line"),
        (TEXT.replace("300 7", "7 7"), "line 6: the edge ties a vertex to itself"),
        (TEXT.replace("300 7", "300 7.5"), "line 6: a vertex id"),
        (TEXT.replace("-0.6 0.8", "0 0"), "line 7: the quaternion"),
        (TEXT.replace("1.92", "nan"), "line 7: a value is no finite"),
        (TEXT.replace(" 800 ", " -800 "), "line 5: the information matrix has a negative"),
        (TEXT.replace("FIX 20", "FIX 21"), "line 4: no edge names the vertex '21'"),
        (TEXT + "VERTEX_SE3:QUAT 7 1 0 0 0 0 0 1", "line 8: this vertex was given another pose"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize("convention", ["g2o", "gtsam"])
def test_written_graphs_are_read_by_us_and_by_gtsam(convention, rng, tmp_path):
    pairs, transforms, poses, _ = simulate(complete(4), rng)
    roots = rng.normal(size=(6, 6, 6)) + 4 * np.eye(6)
    graph, path = PoseGraph(pairs, transforms, roots @ roots.mT, np.arange(4) * 3, poses, (2,)), tmp_path / "a.g2o"
    write_pose_graph(graph, path, convention)
    for ours, expected in zip(read_pose_graph(path, convention), graph, strict=True):
        assert_allclose(ours, expected, atol=1e-10)
    factors, values = gtsam.readG2o(str(path), True)
    assert_allclose([values.atPose3(key).matrix() for key in graph.ids], poses, atol=1e-12)
    theirs = [factors.at(k).noiseModel().covariance() for k in range(factors.size())]
    assert_allclose(theirs, read_pose_graph(path, "gtsam").covariances, atol=1e-10)


def test_command(run, rng):
    pairs, transforms, poses, good = simulate(complete(10), rng, failed=0.3)
    poses = G.random_point(2, rng)[0] @ poses
    write_pose_graph(PoseGraph(pairs, transforms, np.diag(SIGMAS**2), np.arange(10) + 100, poses, (3,)), "$a^$.g2o")
    results = run(*COMMAND, "$a^$.g2o", "--json", "--output", "b.g2o", "--plot", "b.png")
    assert results["failed"] == (pairs[~good] + 100).tolist()
    assert_allclose(results["sigma_rot"], np.sqrt(3) * SIGMAS[0], rtol=0.2)
    solved = read_pose_graph("b.g2o")
    assert_array_equal(solved.pairs, pairs[good])
    assert_allclose(solved.poses[3], poses[3], atol=1e-10)
    assert_allclose(solved.poses, poses, atol=1.5)
    assert imread("b.png").std() > 0.05
    assert "Failed pairs: 0" in run(*COMMAND, "b.g2o", "--estimate-noise")
    assert "would overwrite" in run(*COMMAND, "b.g2o", "--output", "b.g2o", status=1)


def test_indefinite_information_is_no_obstacle_where_it_is_ignored(run):
    with open("a.g2o", "w", encoding="ascii") as file:
        file.write(TEXT.replace("10 0 0 0 1 0 20", "10 500 0 0 1 0 20").replace(" 800 ", " -800 ", 1))
    assert "--estimate-noise" in run(*COMMAND, "a.g2o", status=1)
    assert "Consistency of one pair" in run(*COMMAND, "a.g2o", "--estimate-noise", "--output", "b.g2o")
    solved = read_pose_graph("b.g2o")
    assert_allclose(relative(solved.poses, solved.pairs), solved.transforms, atol=1e-9)


def test_command_on_a_tree(run):
    write_pose_graph(PoseGraph([[0, 1]], np.eye(4)[None], np.eye(6)), "a.g2o")
    results = run(*COMMAND, "a.g2o", "--estimate-noise", "--json", "--plot", "a.png")
    assert results["sigma_rot"] is results["covariances"] is results["loop_consistency"] is None
    assert "no loop" in run(*COMMAND, "a.g2o")
