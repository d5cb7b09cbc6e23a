import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from geodesica.io import read_dataset
from geodesica.manifolds import SE3, SO3

TURNS = Rotation.random(6, rng=0)
XYZW, WXYZ, MATRICES = TURNS.as_quat(), TURNS.as_quat(scalar_first=True), TURNS.as_matrix()


def table(header, values, separator=",", decimal="."):
    rows = [[f"left arm {k}", *(f"{x:.9f}".replace(".", decimal) for x in row)] for k, row in enumerate(values)]
    return [separator.join(row) for row in [["joint", *header.split()], *rows]]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("qx qy qz qw", XYZW),
        ("W X Y Z", WXYZ),
        ("q0 q1 q2 q3", WXYZ),
        ("Q1 Q2 Q3 Q4", WXYZ),
        ("r11 r12 r13 r21 r22 r23 r31 r32 r33", MATRICES.reshape(-1, 9)),
        ("V1 V2 V3 V4 V5 V6 V7 V8 V9", MATRICES.mT.reshape(-1, 9)),
    ],
)
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), ("\t", "."), (";", ",")])
def test_layouts_as_people_save_them(header, values, separator, decimal, tmp_path):
    lines = table(header, values, separator, decimal)
    lines[3:3] = ["", "gap" + separator * values.shape[1], "gap" + (separator + "NA") * values.shape[1]]
    path = tmp_path / "épaule gauche.CSV"
    path.write_text("\r\n".join(["Session 3", *lines]), encoding="utf-8-sig", newline="")
    data = read_dataset(path)
    assert (data.manifold, data.skipped, data.lines.tolist()) == (SO3(), 2, [3, 4, 8, 9, 10, 11])
    assert_allclose(data.points, MATRICES, atol=1e-8)


def test_a_position_makes_poses(tmp_path):
    path = tmp_path / "poses.csv"
    path.write_text("\n".join(table("tx ty tz qx qy qz qw", np.column_stack([np.ones((6, 3)), XYZW]))))
    assert read_dataset(path).manifold == SE3()
    np.savetxt(path, np.column_stack([np.ones((6, 4)), XYZW]), header="time east north height qx qy qz qw")
    assert read_dataset(path).manifold == SE3()


def test_damage_names_its_line(tmp_path):
    path, lines = tmp_path / "turns.csv", table("qx qy qz qw", XYZW)
    for message, text in {
        "line 7: it has 3 values": "\n".join(lines)[:-30],
        "line 3, column": "\n".join([*lines[:2], "a,0,0,zero,1"]),
        "line 2: this row, like most": "\n".join(table("qx qy qz qw", 5 * XYZW)),
        "no rotations below": lines[0],
    }.items():
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_dataset(path)


@pytest.mark.parametrize(("name", "kept", "skipped"), [("drill", 614, 106), ("nickel_ebsd", 5232, 1082)])
def test_real_tables(name, kept, skipped, shared_data):
    data = read_dataset(shared_data / "orientations" / f"{name}.csv")
    assert (len(data.points), data.skipped) == (kept, skipped)
