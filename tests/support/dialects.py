"""Random content for each text format, written as different people and programs would write it."""

from collections.abc import Callable
from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

from geodesica import io
from geodesica.io.tensor_table import read_tensor_table

LPS = np.array([-1, -1, 1])
WORDS = ["AC", "left eye", "Épaule", "point 2", "St. John's", "a, b; c", "x"]


class Sample(NamedTuple):
    rows: list[list]
    expected: np.ndarray
    """What `read` must give: a row of numbers for each row of the file."""
    read: Callable
    names: str = ""
    """The header, if the format has one. It may be left out if the columns are `in_usual_order`."""
    in_usual_order: bool = False
    suffix: str = ".csv"
    above: tuple[str, ...] = ()


def flat(*arrays):
    return np.hstack([np.reshape(array, (len(array), -1)) for array in arrays])


def numbers(rng, *shape):
    return rng.normal(size=shape) * 10.0 ** rng.integers(-6, 5)


def _poses(rng, count, names, in_usual_order, second=1):
    times, places, turns = 1e9 + np.sort(rng.random(count)), numbers(rng, count, 3), Rotation.random(count, rng=rng)
    times *= second
    expected = flat(times, np.dstack([turns.as_matrix(), places]))

    def read(path):
        trajectory = io.read_poses(path)
        return flat(trajectory.times, trajectory.poses[:, :3])

    if "r11" in names:
        expected[:, 0] = np.arange(count)
        return Sample(expected[:, 1:].tolist(), expected, read, names, in_usual_order)
    rows = flat(times, places, turns.as_quat(scalar_first=names.split()[4].endswith("w")))
    rows = np.pad(rows, ((0, 0), (0, len(names.split()) - 8)))
    return Sample(rows.tolist(), expected, read, names, in_usual_order)


def tum(rng, count):
    return _poses(rng, count, "timestamp tx ty tz qx qy qz qw", True)


def w_first(rng, count):
    return _poses(rng, count, "time x y z qw qx qy qz", False)


def euroc(rng, count):
    others = " ".join(f"{stem}_RS_{axis}" for stem in ("v", "b_w", "b_a") for axis in "xyz")
    return _poses(rng, count, f"timestamp p_RS_x p_RS_y p_RS_z q_RS_w q_RS_x q_RS_y q_RS_z {others}", True, 1e9)


def kitti(rng, count):
    return _poses(rng, count, "r11 r12 r13 t1 r21 r22 r23 t2 r31 r32 r33 t3", True)


def orientations(rng, count):
    turns = Rotation.random(count, rng=rng)
    rows = [[str(rng.choice(WORDS)), *row] for row in turns.as_quat(scalar_first=True).tolist()]
    return Sample(rows, flat(turns.as_matrix()), lambda path: flat(io.read_dataset(path).points), "joint qw qx qy qz")


def cloud(rng, count):
    points = numbers(rng, count, 3)
    return Sample(points.tolist(), points, io.read_points, "x y z", True)


def _read_landmarks(path):
    points, labels = io.read_landmarks(path)
    return flat(points, [WORDS.index(label) if label in WORDS else -1 for label in labels or [""] * len(points)])


def landmarks(rng, count):
    points, words = numbers(rng, count, 3), rng.integers(len(WORDS), size=count)
    rows = [[WORDS[word], *point] for word, point in zip(words, points.tolist(), strict=True)]
    return Sample(rows, flat(points, words), _read_landmarks, "label x y z", True)


def fcsv(rng, count):
    sample, frame = landmarks(rng, count), rng.choice(["RAS", "lps"])
    signs = LPS if frame == "lps" else 1
    rows = [
        ["id", *np.multiply(point, signs).tolist(), 0, 0, 0, 1, 1, 1, 0, word, "d", "n"] for word, *point in sample.rows
    ]
    above = "# Markups fiducial file version = 4.6", f"# CoordinateSystem = {frame}"
    return Sample(rows, sample.expected, sample.read, suffix=".fcsv", above=above)


def curves(rng, count):
    def read(path):
        return np.vstack([flat([k] * len(curve), curve) for k, curve in enumerate(io.read_curves(path))])

    expected = flat(np.arange(count).repeat(3), numbers(rng, 3 * count, 3))
    return Sample([[int(k), *point] for k, *point in expected.tolist()], expected, read, "curve x y z", True)


def tensors(rng, count):
    places, roots = numbers(rng, count, 3), rng.normal(size=(count, 3, 9))
    values = roots @ roots.mT
    rows = flat(places, values[:, *np.triu_indices(3)]).tolist()
    names = "x y z Dxx Dxy Dxz Dyy Dyz Dzz"
    return Sample(rows, flat(places, values), lambda path: flat(*read_tensor_table(path)), names, True)


def g2o(rng, count):
    def read(path):
        graph = io.read_pose_graph(path, "gtsam")
        return flat(graph.ids[graph.pairs], graph.transforms[:, :3], graph.covariances)

    places, turns, roots = numbers(rng, count, 3), Rotation.random(count, rng=rng), rng.normal(size=(count, 6, 12))
    information, ends = roots @ roots.mT, rng.permutation(1000)[: 2 * count].reshape(-1, 2)
    values = flat(places, turns.as_quat(), information[:, *np.triu_indices(6)])
    rows = [
        [str(rng.choice(["EDGE_SE3:QUAT", "edge_se3:quat"])), *a, *b]
        for a, b in zip(ends.tolist(), values.tolist(), strict=True)
    ]
    covariances = np.roll(np.linalg.inv(information), 3, axis=(1, 2))
    return Sample(rows, flat(ends, np.dstack([turns.as_matrix(), places]), covariances), read, suffix=".g2o")


def matrix(rng, count):
    rows = np.vstack([numbers(rng, 3, 4), [0, 0, 0, 1]])
    return Sample(rows.tolist(), rows, io.read_transform, suffix=".txt")


def itk(rng, count):
    block, shift, centre = rng.normal(size=(3, 3)), numbers(rng, 3), numbers(rng, 3)
    rows = [
        ["Transform:", "AffineTransform_double_3_3"],
        ["Parameters:", *block.ravel().tolist(), *shift.tolist()],
        ["FixedParameters:", *centre.tolist()],
    ]
    expected = flat(block * np.outer(LPS, LPS), (shift + centre - block @ centre) * LPS)
    above = ("#Insight Transform File V1.0",)
    return Sample(rows, expected, lambda path: io.read_transform(path)[:3], suffix=".tfm", above=above)


def _read_gradients(path, count, *tables):
    """On a left-handed grid, FSL's x is the world's −x."""
    if not (scan := path.with_name(f"{count}.nii")).exists():
        nib.save(nib.Nifti1Image(np.ones((1, 1, 1, count), np.int16), np.diag([-1.0, 1, 1, 1])), scan)
    dwi = io.read_dwi(scan, *tables)
    return flat(dwi.directions, dwi.bvals)


def _gradients(rng, count):
    return flat(Rotation.random(count + 4, rng=rng).as_matrix()[:, 0], rng.uniform(500, 3000, count + 4))


def bval(rng, count):
    table = _gradients(rng, count)
    rows = table[:, 3:] if rng.random() < 0.5 else table[:, 3:].T
    vectors = table[:, :3] * [-1, 1, 1]
    return Sample(rows.tolist(), table, lambda path: _read_gradients(path, len(table), path, vectors), suffix=".bval")


def bvec(rng, count):
    table = _gradients(rng, count)
    rows, names = table[:, :3] * [-1, 1, 1], rng.choice(["x y z", ""])
    read = lambda path: _read_gradients(path, len(table), table[:, 3], path)  # noqa: E731
    return Sample((rows if names else rows.T).tolist(), table, read, names, True, ".bvec")


def mrtrix_scheme(rng, count):
    table = _gradients(rng, count)
    return Sample(
        table.tolist(), table, lambda path: _read_gradients(path, len(table), None, path), "x y z b", True, ".b"
    )


ROW_BY_ROW = [tum, w_first, euroc, kitti, orientations, cloud, landmarks, fcsv, curves, tensors, g2o]
FORMATS = [*ROW_BY_ROW, matrix, itk, bval, bvec, mrtrix_scheme]


def spell(sample, rng):
    """The lines of a file, with their ends, and the place among them of each row."""

    def chance(probability=0.3):
        return rng.random() < probability

    separator = str(rng.choice([" ", "  ", "\t", ",", ", ", ";", "|"][2 * (sample.suffix == ".fcsv") :]))
    decimal = "," if "," not in separator and len(sample.rows[0]) > 1 and chance() else "."
    minus, quote_all = "−" if chance(0.1) else "-", chance(0.1)
    end = separator * chance(0.2) + str(rng.choice(["\n", "\r\n", "\r"]))

    def line(row):
        texts = [c if isinstance(c, str) else repr(c).replace(".", decimal).replace("-", minus) for c in row]
        quoted = [quote_all or (isinstance(c, str) and any(mark in c for mark in separator[0] + ";")) for c in row]
        return separator.join(f'"{text}"' if q else text for text, q in zip(texts, quoted, strict=True)) + end

    lines = [str(rng.choice(["Séance du 3 mai", "Results, run 12", "# exported 2024-05-03"])) + end, end] * chance()
    lines += [text + end for text in sample.above]
    rows, names = sample.rows, sample.names.split()
    if names and (chance(0.7) or not sample.in_usual_order):
        if chance():
            rows, names = [[*row, "03.05.2024"] for row in rows], [*names, "day"]
        order = rng.permutation(len(names)) if chance(0.5) else range(len(names))
        rows, case = [[row[k] for k in order] for row in rows], rng.choice([str.lower, str.upper, str.title])
        lines.append("# " * chance() + line([case(names[k]) for k in order]))
        lines += [line(rng.choice(["mm", "[m]", "s", "-"], len(names)).tolist())] * chance(0.2)
    places = []
    for row in rows:
        lines += [str(rng.choice(["", " ", separator * 3, "# a pause"])) + end] * (chance(0.1) and "curve" not in names)
        places.append(len(lines))
        lines.append(line(row))
    lines[0] = "\ufeff" * chance() + lines[0]
    return lines, places


def damage(content, rng):
    """A few cuts, copies and foreign bytes."""
    pieces = [b"", b",", b";", b"\t", b" ", b"\n", b'"', b"#", b"-", b".", b"x", b"\xff", b"nan", b"inf", b"1e999"]
    pieces += [b"1e-320", b"1e300", b"9" * 25, b"0", b"-1", b"[", b":", "²٣".encode()]
    for _ in range(rng.integers(1, 4)):
        start, source = rng.integers(len(content) + 1, size=2)
        piece = content[source : source + 60] if rng.random() < 0.1 else pieces[rng.integers(len(pieces))]
        content = content[:start] + piece + content[start + rng.choice([0, 1, 1, 4, 20, 10**6]) :]
    return content
