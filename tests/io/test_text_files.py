"""What all text formats accept and refuse."""

import numpy as np
import pytest
from dialects import FORMATS, ROW_BY_ROW, damage, spell
from numpy.testing import assert_allclose, assert_array_equal

from geodesica.io import (
    read_curves,
    read_dataset,
    read_landmarks,
    read_points,
    read_pose_graph,
    read_poses,
    read_transform,
)
from geodesica.io.file_lists import expand_list

TRIALS = 25


@pytest.fixture
def saved(tmp_path):
    def saved(content, suffix=".csv"):
        path = tmp_path / f"été à deux{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.mark.parametrize("make", FORMATS)
def test_any_dialect_gives_the_content_back(make, saved, rng):
    for _ in range(TRIALS):
        sample = make(rng, rng.choice([1, 2, 5, 30]))
        text = "".join(spell(sample, rng)[0])
        path = saved(text.rstrip("\r\n") if rng.random() < 0.3 else text, rng.choice([str, str.upper])(sample.suffix))
        assert_allclose(sample.read(path), sample.expected, rtol=1e-12, atol=1e-10, err_msg=text)


@pytest.mark.parametrize("make", ROW_BY_ROW)
def test_a_file_cut_in_mid_row_names_its_line(make, saved, rng):
    for _ in range(TRIALS):
        sample = make(rng, rng.choice([2, 5, 30]))
        lines, places = spell(sample, rng)
        last = places[rng.integers(1, len(places))]
        text = "".join(lines[:last]) + lines[last][: rng.integers(2, len(lines[last]) * 0.4)]
        with pytest.raises(ValueError, match=rf"line {last + 1}\b"):
            sample.read(saved(text, sample.suffix))


@pytest.mark.parametrize("make", FORMATS)
def test_damage_gives_numbers_or_an_error_that_names_the_file(make, saved, rng):
    for _ in range(TRIALS):
        sample = make(rng, rng.choice([1, 3, 20]))
        path = saved(damage("".join(spell(sample, rng)[0]).encode(), rng), sample.suffix)
        try:
            found = sample.read(path)
        except ValueError as error:
            assert str(path.parent) in str(error)  # noqa: PT017
        else:
            assert np.isfinite(found).all()


@pytest.mark.parametrize("unit", ["[", "(", " ", "1", "1 ", "1,", '"', "#", " #", "x ", "_", "a:", "-", "\t", "m"])
def test_long_lines_are_refused(saved, unit):
    """A pattern that backtracks would take hours here."""
    path = saved(f"1{unit * 20_000}?\nx,y,z\n1{unit * 20_000}?")
    for read in read_points, read_poses, read_pose_graph, read_transform:
        with pytest.raises(ValueError, match="deux"):
            read(path)


@pytest.mark.parametrize(
    "text",
    [
        "Spacing,1,1,2\nz,y,x\n3,2,1.5\n6,5,4",
        "# points x y z in mm\n1.5 2 3\n4 5 6",
        "# x y z\n1.5 2 3 0 0 1\n4 5 6 0 1 0",
        "# x y z of the markers\nY,X,Z\n2,1.5,3\n5,4,6",
        '"x","y","z"\n"7",1.5,2,3\n"9",4,5,6',
        '"a" "1,5e0" "2,0e0" "3,0e0"\n"b" "4" "5" "6"',
        'x,y,z\n"1,5",2,3\n4,5,6',
        "x,y,z,note\n1.5,2,3\n4,5,6,blurred",
        "x\t\ty\t\tz\n1.5\t2\t3\n4\t5\t6",
        "| x | y | z |\n|---|---|---|\n| 1.5 | 2 | 3 |\n| 4 | 5 | 6 |",
        "sep=;\n;;;\n;1,5;2;3\n;4;5;6",
        "2\nwater at 300 310 320\nO 1.5 2 3\nH 4 5 6",
        "2\nz y x\n3 2 1.5\n6 5 4",
    ],
)
def test_rarer_forms(saved, text):
    assert_array_equal(read_points(saved(text)), [[1.5, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_points, "0\t1,000\t2,500\n", "line 1: its commas may mark decimals or thousands"),
        (read_points, "x;y;z\n1,5;2;3\n1.5;2;3\n", "line 3, column 1: .*another decimal mark"),
        (read_points, "x,y,z,x\n1,2,3,4\n", "several columns named 'x'"),
        (read_points, "x,y,z\n1.5,2,3,4\n", "line 2: it has 4 values, but the header names 3"),
        (read_points, "y,x,height\n1,2,3\n", "no column z"),
        (read_points, "# the x y z intensity\n1 2 3 4\n", "5 words for 4 columns"),
        (read_points, "AC,(1),(2),3\nPC,1,2,3\n", "line 1, column 2"),
        (read_points, "AC,NA,NA,NA\nPC,1,2,3\n", "line 1, column 2"),
        (read_points, "1,2,3\nx,y,z\n4,5,6\n", "line 2, column 1"),
        (read_points, "label,x,y,z\nAC,-,-,-\nPC,1,2,3\n", "line 2, column 2"),
        (read_landmarks, "x,y,z,label\n" + '1,2,3,"a\n' + "4,5,6,b\n" * 20 + "7,8", "line 23: it has 2 values"),
        (read_curves, "x,y,z,error\n1,2,3,0.1\n1,2,0.1\n1,2,3,0.1\n", "line 3: it has 3 values"),
        (read_dataset, "ax,ay,az,aw,bx,by,bz,bw\n0,0,0,1,0,0,1,0\n", "several rotations"),
        (read_poses, "t,qx,qy,qz,qw\n0,0,0,0,1\n", "no position"),
        (read_poses, "t,p[0],p[1],p[2],q[0],q[1],q[2],q[3]\n0,1,2,3,1,0,0,0\n", "where the quaternion's w is"),
        (read_poses, "VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1\nVERTEX_S", "line 2: .*cut short"),
        (read_poses, "2024\n0,0,0,0,0,0,0,1\n", "line 1: .*title"),
        (read_points, "0,1,2\n1.5,2.0,3.0\n", "line 1: it may number the columns"),
        (read_points, '"","V1","V2"\n"1",1.5,2\n"2",4,5\n', "it has 2 numbers"),
        (read_points, "1,5,2,25,-3,5\n", "commas may mark decimals"),
        (read_points, 'x,y,z\n"1,234",2,3\n', "decimals or thousands"),
        (read_points, "AC,1.5,2\nPC,4,5,6\n", "line 1 has 3"),
        (read_curves, "Export: x, y, z in mm\n1,0,0,0\n1,1,0,0\n2,0,1,0\n2,1,1,0\n", "the header names 3"),
    ],
)
def test_what_is_ambiguous_is_refused(saved, read, text, message):
    with pytest.raises(ValueError, match=message):
        read(saved(text))


def test_gaps_in_poses_can_be_skipped(saved):
    data = read_dataset(saved("t,x,y,z,qx,qy,qz,qw\n0,1,2,3,0,0,0,1\n1,,,,,,,\n2,NA,2,3,0,0,0,1\n"), skip_invalid=True)
    assert (data.lines.tolist(), data.skipped) == ([2], 2)


def test_lists_of_files(saved, tmp_path):
    paths = [tmp_path / "sujet é 1.NPY", tmp_path / "a, b.nii.gz"]
    for path in paths:
        path.touch()
    text = f'\ufeffControls;;\r\n;;\r\n{paths[0].name};;\r\n# none\r  "{paths[1].name}"\t\n'
    assert expand_list(saved(text, ".TXT")) == paths
    with pytest.raises(ValueError, match=r"line 6: there is no file c\.npy"):
        expand_list(saved(text + "c.npy", ".txt"))


def two_rows(template):
    return "".join(template.format(k=k, n=k + 1) + "\n" for k in range(2))


@pytest.mark.parametrize(
    ("above", "row"),
    [
        (",Zeit,x,y,z,qx,qy,qz,qw", "{k},10.{k},1.5,2,3,0,0,.8,.6"),
        ("2024\n,Unnamed: 0,t,x,y,z,qx,qy,qz,qw", "{k},{k},10.{k},1.5,2,3,0,0,.8,.6"),
        ("2024\n#t,x,y,z,qw,qx,qy,qz", "10.{k},1.5,2,3,.6,0,0,.8"),
        ("section,t,x,y,z,qx,qy,qz,qw", "7,10.{k},1.5,2,3,0,0,.8,.6"),
        ("stamp.sec,stamp.nanosec,x,y,z,qx,qy,qz,qw", "10,{k}00000000,1.5,2,3,0,0,.8,.6"),
        ("t,x,y,z,W_rot,X_rot,Y_rot,Z_rot", "10.{k},1.5,2,3,.6,0,0,.8"),
        ("t,w_p_x,w_p_y,w_p_z,w_q_w,w_q_x,w_q_y,w_q_z", "10.{k},1.5,2,3,.6,0,0,.8"),
        ("t,Pos (x),Pos (y),Pos (z),Rot (w),Rot (x),Rot (y),Rot (z)", "10.{k},1.5,2,3,.6,0,0,.8"),
        ("t x y z qw[1] qx[1] qy [1] qz [1]", "10.{k} 1.5 2 3 .6 0 0 .8"),
        ("t x y z qw qx qy qz\nTrial 2", "10.{k} 1.5 2 3 .6 0 0 .8"),
        ("# t x y z qw qx qy qz\n# where qx qy qz qw is normalised", "10.{k} 1.5 2 3 .6 0 0 .8"),
        ("Poses with qx qy qz qw", "10.{k} 1.5 2 3 0 0 .8 .6"),
        ("Séance 12 03 2024;;;;;;;", "10,{k};1,5;2;3;0;0;0,8;0,6"),
        (",0,1,2,3,4,5,6,7", "{k},10.{k},1.5,2,3,0,0,.8,.6"),
        ("0,1,2,3,4,5,6,7", "10.{k},1.5,2,3,0,0,.8,.6"),
        (" ".join(f'"V{k}"' for k in range(1, 9)), '"{n}" 10.{k} 1.5 2 3 0 0 .8 .6'),
    ],
)
def test_poses_as_other_programs_name_and_number_them(saved, above, row):
    times, poses = read_poses(saved(f"{above}\n{two_rows(row)}"))
    assert_allclose(times, [10, 10.1])
    assert_allclose(poses[:, :2], [[[-0.28, -0.96, 0, 1.5], [0.96, -0.28, 0, 2]]] * 2, atol=1e-12)


@pytest.mark.parametrize(
    ("stamps", "seconds"),
    [
        (["2001-09-09 01:46:40", "2001-09-09T03:46:40.25+02:00"], [1e9, 1e9 + 0.25]),
        (["23:59:59.5", "00:00:01"], [86_399.5, 86_401]),
    ],
)
def test_dates_and_times_of_day_count_in_seconds(saved, stamps, seconds):
    rows = "".join(f"{stamp},1,2,3,0,0,0,1\n" for stamp in stamps)
    assert read_poses(saved("time,x,y,z,qx,qy,qz,qw\n" + rows)).times.tolist() == seconds


def test_ambiguous_dates_give_way_to_row_numbers(saved):
    with pytest.warns(UserWarning, match="dates"):
        times, _ = read_poses(saved("time,x,y,z,qx,qy,qz,qw\n" + two_rows("12/03/2024 14:05:3{k},1,2,3,0,0,0,1")))
    assert times.tolist() == [0, 1]


def test_an_acceleration_is_no_position(saved):
    data = read_dataset(saved("Hz,acc_x,acc_y,acc_z,qx,qy,qz,qw\n" + two_rows("50,.1,.2,9.8,0,0,0,1")))
    assert_array_equal(data.points, [np.eye(3)] * 2)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("Z-Koordinate;Y-Koordinate;X-Koordinate\n3;2;1,5\n6;5;4", None),
        ("%time,field.z,field.y,field.x\n10,3,2,1.5\n11,6,5,4", None),
        (",x,y,z\n0,1.5,2,3\n1,4,5,6", None),
        (",Repère,x,y,z\n0,AC,1.5,2,3\n1,PC,4,5,6", ["AC", "PC"]),
        ('"tooth 1 #2",1.5,2,3\n"a # b",4,5,6 # unsure', ["tooth 1 #2", "a # b"]),
        (
            "# Markups fiducial file version = 4.11;;;\n# CoordinateSystem = LPS;;;\n# columns = label;x;y;z\n"
            "AC;-1,5;-2;3\nPC;-4;-5;6",
            ["AC", "PC"],
        ),
    ],
)
def test_landmarks_as_other_programs_name_and_number_them(saved, text, labels):
    found = read_landmarks(saved(text))
    assert (found.points.tolist(), found.labels) == ([[1.5, 2, 3], [4, 5, 6]], labels)
