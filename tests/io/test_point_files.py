import gzip
import json
import sys

import numpy as np
import pytest
from optional import needs, optional

from geodesica.io import read_frames, read_landmarks, read_points, read_transform, write_transform
from geodesica.manifolds import SE3

gemmi = optional("gemmi")
sitk = optional("SimpleITK")

LPS = np.array([-1, -1, 1])
FCSV = "# Markups fiducial file version = 5.2\n# CoordinateSystem = {}\n"
PCD = "FIELDS z y x\nSIZE 8 8 8\nTYPE F F F\nPOINTS {}\nDATA {}\n"
PLY = "ply\nformat {} 1.0\nelement vertex {}\nproperty double x\nproperty double y\nproperty double z\nend_header\n"


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def rows(template, points):
    return "".join(template.format(*point, k=k) for k, point in enumerate(points.tolist()))


def pdb(points):
    atoms = zip(["N", "CA", "C"] * len(points), points, strict=False)
    return "".join(
        f"ATOM  {k:5}  {name:3} GLY A{k // 3:4}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           {name[0]}\n"
        for k, (name, (x, y, z)) in enumerate(atoms)
    )


def samples(points):
    controls = [{"label": f"p {k}", "position": point} for k, point in enumerate((points * LPS).tolist())]
    return {
        "ras.fcsv": FCSV.format(0) + rows("id,{},{},{},0,0,0,1,1,1,0,p {k},,\n", points),
        "lps.fcsv": FCSV.format("LPS") + rows('id,{},{},{},0,0,0,1,1,1,0,"p {k}","a, b",\r,2,0\n', points * LPS),
        "old.fcsv": rows("p {k},{},{},{},1,1\n", points),
        "a.mrk.json": json.dumps({"markups": [{"controlPoints": [*controls, {"positionStatus": "undefined"}]}]}),
        "slicer.csv": "label,l,p,s,defined\n" + rows("p {k},{},{},{},1\n", points * LPS) + "q,,,,0\n",
        "excel.csv": "\ufeffMy points\r\nZ (mm);Name;X (mm);Y (mm)\r\n"
        + rows("{2};p {k};{0};{1}\r\n;;;\r\n", points).replace(".", ","),
        "named.csv": rows("p {k},{},{},{}\n", points),
        "named_last.csv": rows("{},{},{},p {k}\n", points),
        "named.tsv": rows("p {k}\t{}\t{}\t{}\n", points),
        "bare.xyz": rows("{} {}\t{}\n", points),
        "text.ply": PLY.format("ascii", len(points)) + rows("{} {} {}\n", points),
        "text.pcd": PCD.format(len(points), "ascii") + rows("{2} {1} {0}\n", points),
        "binary.pcd": PCD.format(len(points), "binary").encode() + points[:, ::-1].astype("<f8").tobytes(),
        "binary.ply": PLY.format("binary_big_endian", len(points)).encode() + points.astype(">f8").tobytes(),
    }


@pytest.mark.parametrize("count", [1, 2, 9])
def test_every_format_gives_the_points_back(tmp_path, rng, count):
    points = rng.normal(size=(count, 3)) * 10.0 ** rng.integers(-6, 6, (count, 3))
    for name, content in samples(points).items():
        found = read_landmarks(saved(tmp_path, name, content))
        np.testing.assert_array_equal(found.points, points, err_msg=name)
        assert found.labels == (None if name.endswith(("xyz", "ply", "pcd")) else [f"p {k}" for k in range(count)]), (
            name
        )


@pytest.mark.parametrize("template", ["{},1.5,2,3", "1.5, 2, 3,{}", "{};1,5;2;3", "1.5\t2\t3\t{}", '"{}" 1.5 2 3'])
@pytest.mark.parametrize("labels", [["left outer eye", "nose"], ["Na", "St. John's point"]])
def test_a_row_with_a_long_label_is_no_title(tmp_path, template, labels):
    found = read_landmarks(saved(tmp_path, "a.txt", "My points\n" + "\n".join(map(template.format, labels))))
    assert (found.points.tolist(), found.labels) == ([[1.5, 2, 3]] * 2, labels)


def test_damaged_files_give_finite_numbers_or_a_value_error(tmp_path, rng):
    points = rng.normal(size=(6, 3))
    files = [(read_points, *item) for item in samples(points).items()] + [(read_frames, "a.pdb", pdb(points))]
    for name in "a.tfm", "a.mat", "a.csv":
        write_transform(SE3().random_point(1, rng), tmp_path / name)
        files.append((read_transform, name, (tmp_path / name).read_bytes()))
    for read, name, content in files:
        data = content if isinstance(content, bytes) else content.encode()
        for start in rng.integers(len(data), size=40):
            damaged = (
                data[:start] + rng.choice([b"", b",", b"x", b"\n", b'"']) + data[start + rng.choice([1, 9, 999]) :]
            )
            try:
                found = read(saved(tmp_path, name, damaged))
            except ValueError as error:
                found = error
            assert name in str(found) if isinstance(found, ValueError) else np.isfinite(found).all()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x,y,z\n1,2,3\n1,,3\n", "line 3, column 2"),
        ("a.csv", "name,x,y,z\nAC,1,2,3\nTotal,1,2,3\n", "line 3: 'Total'"),
        ("a.csv", "5,2,3,4\n1,2,3,4\n", "name them all"),
        ("a.csv", "AC,1,2,3\nTotal,1,2,3\n", "line 2: 'Total'"),
        ("a.csv", "#DIV/0!,2,3\n4,5,6\n", "line 1, column 1"),
        ("a.csv", "1,2,3\n#N/A,5,6\n", "line 2, column 1"),
        ("a.csv", "1,2,x3\n4,5,6\n", "line 1, column 3"),
        ("a.txt", "left eye 1 2 3\nnose 4 5 6\n", "line 1, column 2"),
        ("a.fcsv", FCSV.format(2) + "id,1,2,3\n", "RAS or LPS"),
        ("a.fcsv", FCSV.format(0) + "id,1,2,3\nTotal,1,2,3\n", "line 4: 'Total'"),
        ("a.json", '{"markups": [{"controlPoints": [{"positionStatus": "set"}]}]}', "positionStatus 'set'"),
        ("a.json", '{"markups":\n[{"contr', "line 2"),
        pytest.param(
            "a.pdb", pdb(np.ones((3, 3))).replace("1.000", "1,000", 4), "line 1: columns 31 to 54", marks=needs("gemmi")
        ),
        ("a.ply", PLY.format("ascii", 2) + "1 2 3\n4 5", "line 9: it has 2 values"),
        ("a.ply", PLY.format("ascii", 10**15), "cut short"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_points(saved(tmp_path, name, content))


def test_a_gzipped_table_keeps_slicers_frame(tmp_path):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress((FCSV.format("LPS") + "id,1,2,3\n").encode()))
    assert read_points(path).tolist() == [[-1, -2, 3]]


@needs("gemmi")
def test_an_unknown_protein_file_is_told_the_formats(tmp_path):
    (path := tmp_path / "a.bcif").write_bytes(b"\x83\0")
    with pytest.raises(ValueError, match=r"read from \.pdb"):
        read_frames(path)


@needs("gemmi")
def test_frames_of_a_backbone_and_the_missing_extra(tmp_path, monkeypatch):
    poses = SE3().random_point(4, 0)
    atoms = SE3().act(poses[:, None], [[-0.5, 1.4, 0], [0, 0, 0], [1.5, 0, 0]]).reshape(-1, 3)
    calcium = "HETATM   99 CA    CA A  99       1.000   2.000   3.000  1.00  0.00          CA\n"
    path = saved(tmp_path, "a.pdb", pdb(atoms) + calcium)
    np.testing.assert_allclose(read_frames(path), poses, atol=2e-3)
    np.testing.assert_allclose(read_points(path), poses[:, :3, 3], atol=1e-3)
    monkeypatch.setitem(sys.modules, "gemmi", None)
    with pytest.raises(ValueError, match=r"geodesica\[formats\]"):
        read_points(path)


def test_mmcif_gives_what_pdb_gives(tmp_path):
    atoms = np.arange(18).reshape(6, 3) ** 2 + 0.125
    structure = gemmi.read_pdb_string(pdb(atoms))
    structure.setup_entities()
    text = structure.make_mmcif_document().as_string()
    np.testing.assert_array_equal(read_points(saved(tmp_path, "a.cif", text)), atoms[1::3])
    np.testing.assert_array_equal(read_frames(tmp_path / "a.cif"), read_frames(saved(tmp_path, "a.pdb", pdb(atoms))))
    with pytest.raises(ValueError, match="residue A:1 has no finite position"):
        read_points(saved(tmp_path, "a.cif", text.replace("144.125", "?")))


def assert_moves_alike(matrix, transform, points):
    theirs = [transform.TransformPoint(point) for point in (points * LPS).tolist()]
    np.testing.assert_allclose(points @ matrix[:3, :3].T + matrix[:3, 3], theirs * LPS, atol=1e-9)


@pytest.mark.parametrize("suffix", [".tfm", ".txt", ".mat"])
def test_simpleitk_moves_points_as_we_do(tmp_path, rng, suffix):
    kinds = [sitk.Euler3DTransform, sitk.Euler3DTransform, sitk.VersorRigid3DTransform, sitk.Similarity3DTransform]
    transforms = [kind() for kind in (*kinds, sitk.VersorTransform)] + [sitk.AffineTransform(3), sitk.ScaleTransform(3)]
    transforms[0].SetComputeZYX(True)
    for transform in transforms:
        transform.SetCenter(rng.normal(size=3) * 30)
        transform.SetParameters(rng.uniform(0.1, 0.5, transform.GetNumberOfParameters()))
    transforms.append(sitk.TranslationTransform(3, (1, 2, 3)))
    transforms += [] if suffix == ".mat" else [sitk.CompositeTransform(transforms[:3])]
    path, points = tmp_path / f"a{suffix}", rng.normal(size=(4, 3)) * 50
    for transform in transforms:
        sitk.WriteTransform(transform, path)
        assert_moves_alike(matrix := read_transform(path), transform, points)
        write_transform(matrix, path)
        assert_moves_alike(matrix, sitk.ReadTransform(path), points)


@pytest.mark.parametrize("suffix", [".tfm", ".csv"])
def test_several_transforms_in_one_file(tmp_path, suffix):
    write_transform(poses := SE3().random_point(3, 0), tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_transform(tmp_path / f"a{suffix}"), poses)


@needs("gemmi")
def test_real_files(shared_data):
    skull = [read_points(shared_data / f"points/Gorilla_template_LM1.{end}") for end in ("fcsv", "mrk.json")]
    np.testing.assert_allclose(*skull)
    assert read_points(shared_data / "points/bun000.ply").shape == (40256, 3)
    assert read_frames(shared_data / "points/d1mbaa_.pdb").shape == (146, 4, 4)
    assert read_transform(shared_data / "points/hmc-itk.tfm").shape == (8, 4, 4)
    text, binary, plain = (
        read_transform(shared_data / f"images/t1_to_t2_{end}") for end in ("rigid.tfm", "rigid.mat", "niftyreg.txt")
    )
    np.testing.assert_allclose(text, binary, atol=1e-12)
    np.testing.assert_allclose(text, plain, atol=0.5)
