"""PLY, PCD and protein files as their own programs write them."""

import gzip
import struct
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optional import needs, optional

from geodesica.io import read_curves, read_dataset, read_frames, read_landmarks, read_points, read_poses

lzf = optional("lzf")

POINTS = np.arange(15.0).reshape(5, 3) / 4
XYZ = "property float x\nproperty float y\nproperty float z\n"
FACES = "element face {}\nproperty list uchar int vertex_indices\n"
VERTICES = "element vertex 5\n" + XYZ, [("fff", *point) for point in POINTS]
MIXED = FACES.format(3), [("B4i", 4, 1, 2, 3, 4), ("B3i", 3, 0, 1, 2), ("B5i", 5, 0, 1, 2, 3, 4)]
MESHES = {
    "mixed polygons": [VERTICES, MIXED],
    "faces first": [MIXED, VERTICES],
    "triangles": [VERTICES, (FACES.format(2), [("B3i", 3, 0, 1, 2)] * 2)],
    "PCL": [VERTICES, ("element face 0\nelement camera 1\nproperty float view_px\nproperty int k\n", [("fi", 0, 7)])],
    "lists in vertices": [
        (
            "element vertex 5\nproperty list ushort uint8 seen\n" + XYZ,
            [(f"H{k}Bfff", k, *range(k), *point) for k, point in enumerate(POINTS)],
        )
    ],
}


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def ply(elements, encoding):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment no end_header yet\n{''.join(head for head, _ in elements)}end_header\n"
    )
    records = [record for _, body in elements for record in body]
    if encoding == "ascii":
        return (header + "".join(" ".join(map(str, values)) + "\n" for _, *values in records)).replace("\n", "\r\n")
    order = "<" if "little" in encoding else ">"
    return header.encode() + b"".join(struct.pack(order + kinds, *values) for kinds, *values in records)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("mesh", MESHES)
def test_the_vertices_of_any_mesh(tmp_path, mesh, encoding):
    content = ply(MESHES[mesh], encoding)
    assert_array_equal(read_points(saved(tmp_path / "a.ply", content)), POINTS)
    if encoding != "ascii":
        for damaged, message in (content[:-1], "cut short"), (content + b"more", "4 bytes more"):
            with pytest.raises(ValueError, match=message):
                read_points(saved(tmp_path / "a.ply", damaged))


def pcd(points, encoding):
    records = np.zeros(len(points), [("bins", "<u2", 3), ("x", "<f4"), ("y", "<f4"), ("z", "<f8"), ("_", "u1", 2)])
    records["x"], records["y"], records["z"] = points.T
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS bins x y z _\nSIZE 2 4 4 8 1\nTYPE U F F F U\nCOUNT 3 1 1 1 2\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 9 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join(f"1 2 3 {x} {y} {z} 0 0\n" for x, y, z in points).encode()
    if encoding == "binary":
        return header + records.tobytes()
    packed = lzf.compress(b"".join(records[name].tobytes() for name in records.dtype.names), 1000)
    return header + struct.pack("<II", len(packed), records.nbytes) + packed


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd(tmp_path, encoding):
    content = pcd(POINTS, encoding)
    assert_array_equal(read_points(saved(tmp_path / "a.pcd", content)), POINTS)
    with pytest.raises(ValueError, match="cut short"):
        read_points(saved(tmp_path / "a.pcd", content[:-30]))


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".xyz"])
def test_points_that_a_scanner_missed_are_left_out_and_counted(tmp_path, suffix):
    points = POINTS.copy()
    points[0], points[3, 1] = np.nan, np.inf
    content = {
        ".ply": ply([(VERTICES[0], [("fff", *point) for point in points])], "binary_little_endian"),
        ".pcd": pcd(points, "ascii"),
        ".xyz": "".join(f"{x} {y} {z}\n" for x, y, z in points),
    }
    path = saved(tmp_path / f"a{suffix}", content[suffix])
    with pytest.warns(UserWarning, match="left out 2 of 5 points"):
        assert_array_equal(read_points(path), POINTS[[1, 2, 4]])
    with pytest.warns(UserWarning, match="left out 2 of 5 points"):
        assert read_landmarks(path).labels == ["2", "3", "5"]


@pytest.mark.parametrize(
    ("read", "name", "content", "formats"),
    [
        (read_points, "a.las", b"LASF\0\0", r"\.ply, \.pcd"),
        (read_points, "a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", r"\.ply, \.pcd"),
        (read_curves, "a.fib", b"\0", r"\.trk, \.tck, \.trx"),
        (read_poses, "a.bag", b"#ROSBAG V2.0\n\0", "TUM, KITTI"),
        (read_dataset, "a.mat", b"MATLAB 5.0\0", r"\.npy, \.npz"),
    ],
)
def test_an_unknown_suffix_names_the_formats(tmp_path, read, name, content, formats):
    with pytest.raises(ValueError, match=f"{name}.*{formats}"):
        read(saved(tmp_path / name, content))


def test_accents_pair_however_they_are_stored(run, tmp_path):
    names = ["épine", "côté", "nasion", "inion", "menton"]
    for form in "NFC", "NFD":
        rows = (f"{name},{x},{y**2},{z**3}\n" for name, (x, y, z) in zip(names, POINTS, strict=True))
        saved(tmp_path / f"{form}.csv", unicodedata.normalize(form, "label,x,y,z\n" + "".join(rows)))
    assert run("register", "points", "NFD.csv", "NFC.csv", "--noise", 1, "--json")["labels"] == names


def pdb(*residues):
    """From "TER" and (record, name, number, x of the α-carbon)."""
    lines = []
    for residue in residues:
        if residue == "TER":
            lines.append("TER")
            continue
        record, name, number, x = residue
        for atom, dx, y in ("N", -1.2, 0.8), ("CA", 0, 0), ("C", 1.3, 0.8):
            lines.append(f"{record:6}{len(lines):5}  {atom:3} {name} A{number:4}    {x + dx:8.3f}{y:8.3f}{0:8.3f}")
    return "\n".join([*lines, "END\n"])


CHAIN = [("ATOM", "GLY", 1, 0), ("HETATM", "MSE", 2, 3.75), ("ATOM", "GLY", 3, 7.5)]
FARTHER = [("ATOM", "GLY", 9, 20), ("HETATM", "XYZ", 10, 23.75)]
PROTEINS = {
    "a ligand": ([*CHAIN, "TER", ("HETATM", "SAH", 401, 30)], CHAIN),
    "a ligand without TER": ([*CHAIN, ("HETATM", "SAH", 401, 30)], CHAIN),
    "a ligand before TER": ([*CHAIN, ("HETATM", "SAH", 4, 30), "TER"], CHAIN),
    "free amino acids": ([*CHAIN, "TER", ("HETATM", "GLU", 4, 30), ("ATOM", "GLU", 5, 40)], CHAIN),
    "TER at a gap": ([*CHAIN, "TER", *FARTHER], CHAIN + FARTHER),
    "two chains of one name": ([*CHAIN, "TER", *(copy := [(*r[:3], r[3] + 50) for r in CHAIN]), "TER"], CHAIN + copy),
}


@needs("gemmi")
@pytest.mark.parametrize("name", PROTEINS)
def test_only_chains_give_residues(tmp_path, name):
    residues, chain = PROTEINS[name]
    path = saved(tmp_path / "a.pdb.gz", gzip.compress(pdb(*residues).encode()))
    assert read_points(path)[:, 0].tolist() == [x for *_, x in chain]
    assert len(read_frames(path)) == len(chain)
