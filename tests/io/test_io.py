import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from geodesica.io import read_dataset, read_poses
from geodesica.manifolds import SE3, SO3, SPD

ROTATIONS = Rotation.random(5, 0)
TIMES, POSITIONS = 100 + np.arange(5) / 4, np.arange(15).reshape(5, 3) / 8
TUM = np.column_stack([TIMES, POSITIONS, ROTATIONS.as_quat()])
W_FIRST = TUM[:, [0, 1, 2, 3, 7, 4, 5, 6]]
KITTI = np.concatenate([ROTATIONS.as_matrix(), POSITIONS[:, :, None]], axis=2).reshape(5, 12)
MATRICES = np.c_[KITTI, [[0, 0, 0, 1]] * 5].reshape(5, 4, 4)
STAMPS = 1403636579763555584 + 50_000_128 * np.arange(5)


def text(rows, separator=" "):
    return "".join(separator.join(f"{value:.9f}" for value in row) + "\n" for row in rows)


def read(tmp_path, content):
    path = tmp_path / "trajectoire été.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_poses(path)


SAME_POSES = {
    "tum": text(TUM),
    "kitti": text(KITTI),
    "kitti by entry": " ".join(f"m{i}{j}" for i in "012" for j in "0123") + "\n" + text(KITTI),
    "kitti by number": "r1 r2 r3 t1 r4 r5 r6 t2 r7 r8 r9 t3\n" + text(KITTI),
    "tabs and blanks": text(TUM, "\t").replace("\n", "  \n\n"),
    "doubled spaces": text(TUM, "  "),
    "windows": "\ufeff" + text(TUM).replace("\n", "\r\n"),
    "comments": "# run 3\n" + text(TUM[:2]) + "# pause\n" + text(TUM[2:]).replace("\n", " # fine\n"),
    "latin-1 title": "Séance 12 du 3 mai\n\n".encode("latin-1") + text(TUM).encode(),
    "commas": "Time, X, Y, Z, QX, QY, QZ, QW\n" + text(TUM, ", ") + ",,,,,,,\n",
    "trailing commas": text(TUM, ",").replace("\n", ",\n"),
    "semicolons": "t;x;y;z;qx;qy;qz;qw\n" + text(TUM, ";").replace(".", ","),
    "decimal commas": text(TUM, "\t").replace(".", ","),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in text(TUM, ",").splitlines()),
    "w first": "# columns: time[s] tx ty tz qw qx qy qz\n" + text(W_FIRST),
    "ros names": "%time,"
    + ",".join(f"field.pose.{n}" for n in [*(f"position.{a}" for a in "xyz"), *(f"orientation.{a}" for a in "wxyz")])
    + "\n"
    + text(W_FIRST, ","),
    "odd names": "t east north up ori_w ori_x ori_y ori_z\n" + text(W_FIRST),
    "units in names": "# t x_m y_m z_m qr qi qj qk\n" + text(W_FIRST),
    "bare letters": "time x y z w x y z\n" + text(W_FIRST),
    "a word after the names": "# timestamp tx ty tz qx qy qz qw metres\n" + text(TUM),
    "a column of text": "t,x,y,z,qx,qy,qz,qw,frame\n" + text(TUM, ",").replace("\n", ",map\n"),
    "no time": "qx qy qz qw x y z\n" + text(TUM[:, [4, 5, 6, 7, 1, 2, 3]]),
    "kitti-360": text(np.c_[TIMES, KITTI]),
    "kitti with last rows": text(MATRICES.reshape(5, 16)),
    "times and matrices": text(np.c_[TIMES, MATRICES.reshape(5, 16)]),
    "matrices by columns": text(np.c_[TIMES, MATRICES.mT.reshape(5, 16)], ","),
    "g2o": "".join(f"VERTEX_SE3:QUAT {line}\nEDGE_SE3:QUAT 0 1 2\n" for line in text(TUM).splitlines()),
}


@pytest.mark.parametrize("form", SAME_POSES)
def test_files_as_people_save_them(tmp_path, form):
    times, poses = read(tmp_path, SAME_POSES[form])
    assert_allclose(poses[:, :3].reshape(5, 12), KITTI, atol=1e-8)
    assert_array_equal(times, np.arange(5) if form.startswith(("kitti ", "no time")) or form == "kitti" else TIMES)


def stamped(template, rows, separator):
    lines = text(rows, separator).splitlines(keepends=True)
    return "".join(template.format(stamp) + separator + line for stamp, line in zip(STAMPS, lines, strict=True))


@pytest.mark.parametrize(
    "content",
    [stamped("{}", np.pad(W_FIRST[:, 1:], ((0, 0), (0, 9))), ","), stamped("{}.000000", TUM[:, 1:], " ")],
    ids=["EuRoC", "ORB-SLAM3"],
)
def test_nanoseconds_without_a_header(tmp_path, content):
    times, poses = read(tmp_path, content)
    assert_allclose(poses, MATRICES, atol=1e-8)
    assert_array_equal(times, STAMPS)


def test_the_suffix_that_evo_gives_settles_the_order(tmp_path):
    np.savetxt(tmp_path / "a.tum", np.c_[STAMPS, TUM[:, 1:]])
    assert_allclose(read_poses(tmp_path / "a.tum").poses, MATRICES, atol=1e-8)


def test_the_heading_of_a_vehicle_shows_that_w_is_first(tmp_path):
    yaw = 0.4 + 2 * np.sin(np.arange(100) / 15)
    turns = Rotation.from_euler("z", yaw[:, None])
    rows = np.c_[np.arange(100) / 10, turns.apply([0.1, 0, 0]).cumsum(axis=0), turns.as_quat()]
    assert_allclose(read(tmp_path, text(rows)).poses[:, :3, :3], turns.as_matrix(), atol=1e-8)
    w_first = text(rows[:, [0, 1, 2, 3, 7, 4, 5, 6]])
    with pytest.raises(ValueError, match="heading only if the quaternion's w is first"):
        read(tmp_path, w_first)
    assert_allclose(read(tmp_path, "time x y z qw qx qy qz\n" + w_first).poses[:, :3, :3], turns.as_matrix(), atol=1e-8)
    rows[:, 1:4] = np.outer(np.arange(100), [0.1, 0, 0])  # a camera that pans on a rail keeps no heading
    assert_allclose(read(tmp_path, text(rows)).poses[:, :3, :3], turns.as_matrix(), atol=1e-8)


def test_a_matrix_with_a_row_that_looks_like_a_quaternion(tmp_path):
    poses = MATRICES.copy()
    poses[:, :3, 3] = 0.01
    assert_allclose(read(tmp_path, stamped("{}", poses.reshape(5, 16).round(3), ",")).poses, poses, atol=1e-3)


def test_nanosecond_stamps_stay_exact(tmp_path):
    header = "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []\n"
    times, poses = read(tmp_path, header + "1403715524907143169,0,0,0,1,0,0,0\n")
    assert times.tolist() == [1403715524907143169]
    assert_array_equal(poses, [np.eye(4)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# a\n0 0 0 0 0 0 0 1\n\n1 0 0 0 0 0 0 0\n", "line 4: the quaternion has length 0"),
        ("0 0 0 0 0 0 0 1\n1 0 0 0 0", "line 2: it has 5 values"),
        ("0 0 0 0 0 0 0 1\n1 nan 0 0 0 0 0 1", "line 2: the pose is not finite"),
        ("0 0 0 O 0 0 0 1\n1 0 0 0 0 0 0 1", "line 1, column 4: 'O' is not a number"),
        ("0,0,0,0,0,0,0,1\n1,,0,0,0,0,0,1", "line 2, column 2: the value is missing"),
        ("1 0 0 0 0 1 0 0 0 0 -1 0", "line 1: the pose is a reflection"),
        ("1403715524907143169,0,0,0,1,0,0,0", "where the quaternion's w is"),
        ("t x y z q0 q1 q2 q3\n0 0 0 0 1 0 0 0", "where the quaternion's w is"),
        ("x y z v1 v2 v3 v4 v5 v6 v7 v8 v9\n0 0 0 1 0 0 0 1 0 0 0 1", "by rows or by columns"),
        ("0 1,234.5 0 0 0 0 0 1", "not a number"),
        ("0 NA NA NA NA NA NA NA\n1 0 0 0 0 0 0 1", "line 1, column 2"),
        ("0,#DIV/0!,0,0,0,0,0,1\n1,0,0,0,0,0,0,1", "line 1, column 2"),
        ("100.5 1.3\n1 0 0 0 0 0 0 1", "line 1 has 2"),
        ("nan 0 0 0 0 0 0 1", "line 1: it has no time"),
        ("1 2 3\n", "TUM has 8"),
        (text(np.pad(TUM, ((0, 0), (0, 9))), ","), "w is.*Columns 5 to 8"),
        ("0 0 0 0 1 0 0 0\n" + text(W_FIRST), "w is.*Columns 5 to 8"),
        (stamped("{}.000000", np.pad(TUM[:, 1:], ((0, 0), (0, 9))), " "), "w is.*Columns 5 to 8"),
        (text(np.c_[STAMPS // 1000, TUM[:, 1:], np.zeros((5, 9))], ","), "w is.*Columns 5 to 8"),
        (text(np.c_[MATRICES.reshape(5, 16), TIMES]), r"EuRoC 17\. Name the columns"),
        (stamped("{}", TUM[:, 1:], " "), "qx qy qz qw if w is last, and else qw qx qy qz"),
        (text(np.c_[TIMES, TUM[:, 4:], [[0.6, 0.1, 0.7]] * 5]), "no known layout.*Columns 2 to 5 could be a unit quat"),
        (text(np.c_[MATRICES[:, :3, 3], MATRICES[:, :3, :3].reshape(5, 9)]), "Columns 4 to 12 could be a rotation"),
        (text(np.c_[TIMES, 2 * MATRICES.reshape(5, 16)]), "17 values fit no known layout"),
        (text(MATRICES.reshape(5, 16)) + "1 0 0 0 0 1 0 0 0 0 1 0 0 0 5 1", "line 6: .*its last row"),
        ("", "no table"),
        (text(TUM).encode("utf-16"), "UTF-16"),
    ],
)
def test_faults_name_their_line_and_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_the_same_flight_in_two_formats(shared_data):
    """The estimate has another world frame, but turns by the same angles."""
    stamps, truth = read_poses(shared_data / "poses" / "V102_groundtruth_20hz.csv")
    times, estimate = read_poses(shared_data / "poses" / "V102.txt")
    assert (len(truth), len(estimate)) == (1671, 807)
    truth = truth[np.searchsorted(stamps / 1e9, times[:700])]
    turns = [SE3().group_log(SE3().inverse(poses[0]) @ poses[:700])[:, :3] for poses in (truth, estimate)]
    assert np.median(np.linalg.norm(turns[0] - turns[1], axis=1)) < 0.1


@pytest.mark.parametrize("manifold", [SPD(2), SPD(3), SPD(4), SO3(), SE3()], ids=repr)
def test_the_manifold_is_recognised(tmp_path, manifold):
    points = manifold.random_point(12, 0)
    points[0] = np.eye(len(points[0]))
    np.savez(
        tmp_path / "a.npz", labels=np.arange(12), x=points.reshape(3, 4, *points.shape[1:]), raw=np.ones((5, 3, 9))
    )
    data = read_dataset(tmp_path / "a.npz")
    assert data.manifold == manifold
    assert_array_equal(data.points, points)

    points[7] *= -1
    np.save(tmp_path / "b.npy", points)
    with pytest.raises(ValueError, match="sample 7 is"):
        read_dataset(tmp_path / "b.npy")
    data = read_dataset(tmp_path / "b.npy", skip_invalid=True)
    assert (data.skipped, data.indices[7]) == (1, 8)


def test_several_arrays_need_a_key(tmp_path):
    np.savez(tmp_path / "a.npz", left=SO3().random_point(3, 0), right=SE3().random_point(3, 0)[:, :3])
    with pytest.raises(ValueError, match="left, right"):
        read_dataset(tmp_path / "a.npz")
    assert read_dataset(tmp_path / "a.npz", key="right").manifold == SE3()
    with pytest.raises(ValueError, match="no array named 'up'"):
        read_dataset(tmp_path / "a.npz", key="up")


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.save(tmp_path / "a.npy", np.full((1, 1, 1), Trap()))
    with pytest.raises(ValueError, match="real numbers"):
        read_dataset(tmp_path / "a.npy")
    assert not (tmp_path / "sprung").exists()


def test_a_header_that_claims_an_enormous_size(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3, 3)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ValueError, match="limits"):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning", "ignore:Reading `.npy`")
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".txt"])
def test_damaged_files_give_points_or_a_plain_error(tmp_path, rng, suffix):
    path = tmp_path / f"a{suffix}"
    {".npy": np.save, ".npz": np.savez_compressed, ".txt": lambda to, _: np.savetxt(to, TUM)}[suffix](
        path, SPD(3).random_point(4, 0)
    )
    clean, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for trial in range(300):
        damaged = clean[: rng.integers(1, len(clean)) if trial % 3 == 0 else None].copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            data = read_dataset(path)
        except ValueError as error:
            refused += 1
            assert path.name in str(error)  # noqa: PT017
        else:
            assert data.manifold.belongs(data.points).all()
    assert refused > 100
