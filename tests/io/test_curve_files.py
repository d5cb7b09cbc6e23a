"""Files of curves, and the command that reads them."""

import gzip
import json
import struct
import unicodedata
import zipfile

import nibabel as nib
import numpy as np
import pytest
from curve_shapes import arc, family, hairpin
from optional import needs
from typer.testing import CliRunner

from geodesica.cli import app
from geodesica.io import read_curves, read_study, read_tensors

A, B = [[0, 0, 0.5], [1, 2, 3], [4, 4, 4]], [[7, 1, 0], [8, 1.25, 1]]


def save(path, curves, **options):
    path.parent.mkdir(exist_ok=True)
    header = options.pop("header", None)
    tractogram = nib.streamlines.Tractogram([np.float32(c) for c in curves], affine_to_rasmm=np.eye(4), **options)
    nib.streamlines.save(tractogram, path, header=header)
    return path


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def run(*arguments):
    result = CliRunner().invoke(app, ["curves", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_streamlines_are_read_as_by_nibabel(tmp_path):
    affine = np.array([[0, -2, 0, 30], [1.5, 0, 0.2, -4], [0, 0, 3, 9], [0, 0, 0, 1]])
    header = {"voxel_to_rasmm": affine, "voxel_sizes": (1.5, 2, 3), "dimensions": (9, 8, 7), "voxel_order": "ALS"}
    extras = {"data_per_point": {"fa": [np.ones((3, 2)), np.ones((2, 2))]}, "data_per_streamline": {"w": [[1], [2]]}}
    for path in (save(tmp_path / "a.trk", [A, B], header=header, **extras), save(tmp_path / "a.tck", [A, B])):
        for ours, theirs, true in zip(read_curves(path), nib.streamlines.load(path).streamlines, [A, B], strict=True):
            assert np.allclose(ours, theirs, atol=1e-5)
            assert np.allclose(ours, true, atol=1e-5)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".trk", lambda data: data[:-28], "cut short: its header promises 2"),
        (".trk", lambda data: data[:-6], "cut short"),
        (".trk", lambda data: data[:500], "header"),
        (".trk", lambda data: data[:988] + struct.pack("<i", 2**31 - 1) + data[992:], "promises 2,147,483,647"),
        (".trk", lambda data: data[:1000] + struct.pack("<i", 2**31 - 1) + data[1004:], "cut short"),
        (".trk", lambda data: data[:1000] + struct.pack("<i", -1) + data[1004:], "damaged"),
        (".trk", lambda data: b"", "not a TrackVis file"),
        (".tck", lambda data: data.replace(b"Float", b"Ascii"), "usable datatype"),
        (".tck", lambda data: data[:-12], "cut short"),
        (".tck", lambda data: data[:-5], "cut short"),
        (".tck", lambda data: data.replace(b"0000000002", b"9999999999"), "promises 9,999,999,999"),
    ],
)
def test_damaged_streamlines(tmp_path, suffix, damage, message):
    path = save(tmp_path / f"a{suffix}", [A, B])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_curves(path)


@pytest.mark.parametrize(
    ("suffix", "change", "fault"),
    [
        (".trk", lambda data: data[:-28] + bytes(4), "has no points"),
        (".trk", lambda data: data[:-4] + struct.pack("<f", np.nan), "has a point that is not finite"),
        (".trk", lambda data: data[:-12] + data[-24:-12], "repeats one point"),
        (".tck", lambda data: data[:-48] + data[-24:], "has no points"),
        (".tck", lambda data: data[:-36] + data[-24:], "has one point"),
    ],
)
def test_an_unusable_streamline_is_left_out_and_counted(tmp_path, suffix, change, fault):
    path = save(tmp_path / f"a{suffix}", [[*A, A[0]], B])
    path.write_bytes(change(path.read_bytes()))
    with pytest.warns(UserWarning, match=f"left out 1 of 2 curves.*curve 1 {fault}"):
        assert [curve.tolist() for curve in read_curves(path)] == [[*A, A[0]]]


def test_a_curve_that_is_left_out_does_not_shift_the_pairs(tmp_path):
    for name, curves in {"a": [A, B, A], "b": [A[:1], B, A]}.items():
        listed = [{"type": "Curve", "controlPoints": [{"position": p} for p in points]} for points in curves]
        write(tmp_path / f"{name}.mrk.json", json.dumps({"markups": listed}))
    with pytest.warns(UserWarning, match="1 of 3"):
        first, second = read_study([tmp_path], files_are_subjects=True).values()
    assert list(second) == ["1", "2"]
    assert np.array_equal(first["1"], second["1"])


def test_gzipped_bundles(tmp_path):
    plain = save(tmp_path / "AF.trk", [A, B])
    (tmp_path / "study").mkdir()
    for name in "AF1", "AF2":
        (path := tmp_path / "study" / f"{name}.trk.gz").write_bytes(gzip.compress(plain.read_bytes()))
    (families,) = read_study([tmp_path / "study"]).values()
    assert {name: [curve.tolist() for curve in found] for name, found in families.items()} == {
        "AF1": [A, B],
        "AF2": [A, B],
    }
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"AF2\.trk\.gz is damaged"):
        read_curves(path)


@pytest.mark.parametrize(("kind", "offsets"), [("float16", [0, 3, 5]), ("float64", [0, 3]), ("float32", [0, 6, 5])])
def test_trx_as_its_specification_has_it(tmp_path, kind, offsets):
    with zipfile.ZipFile(path := tmp_path / "a.trx", "w") as archive:
        archive.writestr("header.json", json.dumps({"NB_STREAMLINES": 2, "NB_VERTICES": 5}))
        archive.writestr(f"positions.3.{kind}", positions := np.array(A + B, kind).tobytes())
        archive.writestr("offsets.uint32", np.array(offsets, "<u4").tobytes())
    if offsets != sorted(offsets):
        with pytest.raises(ValueError, match="damaged"):
            read_curves(path)
        return
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path / "folder.trx")
    (families,) = read_study([tmp_path]).values()
    assert [[curve.tolist() for curve in families[name]] for name in ("a", "folder")] == [[A, B]] * 2
    path.write_bytes(path.read_bytes().replace(positions, positions[::-1]))
    with pytest.raises(ValueError, match=r"a\.trx is damaged"):
        read_curves(path)


@needs("dipy")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_trx_as_dipy_writes_it(tmp_path):
    from dipy.io.stateful_tractogram import Space, StatefulTractogram
    from dipy.io.streamline import save_tractogram

    grid = nib.Nifti1Image(
        np.zeros((30, 30, 30), "u1"), np.array([[0, -2, 0, 30], [1.5, 0, 0, -4], [0, 0, 3, -9], [0, 0, 0, 1]])
    )
    tracks = StatefulTractogram([np.float32(A), np.float32(B)], grid, Space.RASMM)
    tracks.to_vox()
    save_tractogram(tracks, str(tmp_path / "a.trx"))
    assert np.allclose(np.vstack(read_curves(tmp_path / "a.trx")), A + B, atol=1e-5)


def test_names_that_differ_in_case_or_unicode_form_are_one(tmp_path):
    names = ["précentral", "Précentral", unicodedata.normalize("NFD", "précentral")]
    rows = (f"s{k // 2},{names[k // 2]},{k},0,0\n" for k in range(6))
    table = write(tmp_path / "all.csv", "subject,family,x,y,z\n" + "".join(rows))
    folders = [save(tmp_path / str(k) / f"{name}.tck", [A, B]).parent for k, name in enumerate(names)]
    for paths in [table], folders:
        assert [list(families) for families in read_study(paths).values()] == [["précentral"]] * 3
    with pytest.warns(UserWarning, match="'s a' and 'S A' are read as one curve"):
        (curve,) = read_curves(write(table, "subject,family,x,y,z\ns,a,0,0,0\ns,a,1,0,0\nS,A,2,0,0\nS,A,3,0,0\n"))
    assert len(curve) == 4


def test_a_folder_gives_each_gzipped_file_once(tmp_path):
    for name in "AF.trk", "CST.csv":
        plain = save(tmp_path / name, [A, B]) if name == "AF.trk" else write(tmp_path / name, "0,0,0\n1,0,0\n")
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    (families,) = read_study([tmp_path]).values()
    assert {name: len(curves) for name, curves in families.items()} == {"AF": 2, "CST": 1}


@pytest.mark.parametrize(("name", "kind"), [("Float32BE", ">f4"), ("Float64LE", "<f8"), ("Float64BE", ">f8")])
def test_every_datatype_of_mrtrix(tmp_path, name, kind):
    header = f"mrtrix tracks    \ntotal_count: 9\ndatatype: {name}\nfile: . 99\ncount: 2   \nEND\n".encode()
    rows = np.array([*A, [np.nan] * 3, *B, [np.nan] * 3, [np.inf] * 3], kind)
    (path := tmp_path / "a.tck").write_bytes(header.ljust(99, b"\0") + rows.tobytes())
    assert [curve.tolist() for curve in read_curves(path)] == [A, B]


def test_slicer_curves(tmp_path):
    def markups(**kinds):
        listed = [{"type": kind, "controlPoints": [{"position": p} for p in points]} for kind, points in kinds.items()]
        return write(tmp_path / "a.mrk.json", json.dumps({"markups": listed}))

    found = read_curves(markups(Curve=B, Fiducial=A, ClosedCurve=A))
    assert [(curve * [-1, -1, 1]).tolist() for curve in found] == [B, [*A, A[0]]]
    with pytest.raises(ValueError, match="curve 0 has no points"):
        read_curves(markups(Curve=[]))
    with pytest.warns(UserWarning, match="left out 1 of 2"):
        assert len(read_curves(markups(Curve=B, Line=A[:1]))) == 1


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("curve,x,y,z\n", "{k},{x},{y},{z}\n"),
        ("\ufeffMy lines\n\nX [mm];Y [mm];Z [mm];Streamline ID\r\n", "{x};{y};{z};line {k}\r\n"),
        ("id\tpoint\tx\ty\tz\n", "{k}\t{n}\t{x}\t{y}\t{z}\n"),
        ("subject,sulcus,x,y,z\n", "s{k},central,{x},{y},{z}\n"),
        ("name,id,x,y,z\n", "arc,{k},{x},{y},{z}\n"),
        ("id,label,x,y,z\n", "{n},c{k},{x},{y},{z}\n"),
        ("curve,instance,x,y,z\n", "arc,{k},{x},{y},{z}\n"),
        ("subject,sulcus,hemisphere,x,y,z\n", "s,central,{k},{x},{y},{z}\n"),
        ("", "{k},{x},{y},{z}\n"),
        ("", "{k} {x} {y} {z}\n"),
        ("", "c{k},{x},{y},{z}\n"),
    ],
)
def test_tables(tmp_path, header, row):
    rows = [row.format(k=5 - k, n=n, x=x, y=y, z=z) for k, c in enumerate([A, B]) for n, (x, y, z) in enumerate(c)]
    assert [curve.tolist() for curve in read_curves(write(tmp_path / "a.csv", header + "".join(rows)))] == [A, B]


@pytest.mark.parametrize(
    ("header", "row"), [("", "{1},{2},{3}\n"), ("id,x,y,z\n", "{},{},{},{}\n"), ("", "{} {} {} {}\n")]
)
def test_a_table_of_one_curve(tmp_path, header, row):
    path = write(tmp_path / "a.csv", header + "".join(row.format(n, *point) for n, point in enumerate(A)))
    assert [curve.tolist() for curve in read_curves(path)] == [A]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("curve,x,y,z\na,0,0,0\na,1,1,1\nb,2,2,2\n", "curve 'b' has one point"),
        ("curve,x,y,z\na,0,0,0\n,1,1,1\n", "line 3: it names no curve"),
        ("x,y,z\n", "no points"),
        ("curve,x,y,z\na,0,0,0\na,1,nan,1\na,2,2,2\n", "line 3: the point is not finite"),
        ("label,x,y,z\na,0,0,0\nb,1,1,1\nTotal,1,1,1\n", "is a summary"),
        ("curve,x,y\n1,0,0\n1,1,1\n", "no column z"),
        ("s1,a,0,0,0\ns1,b,1,1,1\n", "has 5 columns"),
        ("rater,curve,x,y,z\n" + "".join(f"{k // 4},{k // 2 % 2},{k},0,0\n" for k in range(8)), "several blocks"),
        ("0.5,1,2,0\n1.5,1,2,0\n", "Name them in a header"),
        ("trial,x,y,z\n" + "".join(f"{k // 4},{k},0,0\n" for k in range(8)), "rename it 'curve'"),
        ("id,x,y,z\n" + "".join(f"{k % 4},{k},0,0\n" for k in range(8)), "rename it 'curve'"),
        ("point,x,y,z\n" + "".join(f"{k % 4},{k},0,0\n" for k in range(8)), "line 6: its curve already has a point 0"),
        ("0 0 0\n1 0 0\n2 0 0\n\n0 9 0\n1 9 0\n", "line 5: the curve leaps where rows are set apart"),
        ("curve,rater,x,y,z\n" + "".join(f"a,{k // 9},{k % 9},0,0\n" for k in range(18)), "column 'rater' changes"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_curves(write(tmp_path / "a.csv", text))


def test_numbered_points_are_put_in_order(tmp_path):
    rows = [f"a,{n},{'front' if n < 5 else 'back'},{n},0,0\n" for n in range(12)]
    for text in ("".join(sorted(rows)), "".join(rows[:4]) + "\n" + "".join(rows[4:])):
        (curve,) = read_curves(write(tmp_path / "a.csv", "curve,point,region,x,y,z\n" + text))
        assert curve[:, 0].tolist() == list(range(12))


def test_layouts_of_a_study(tmp_path):
    def layout(*paths, **options):
        return [{name: len(c) for name, c in subject.items()} for subject in read_study(paths, **options).values()]

    for k in "12":
        save(tmp_path / "lines" / f"{k}.tck", [A])
        save(tmp_path / f"sub-{k}" / f"sub-{k}_AF.tck", [A, B])
        save(tmp_path / "bundles" / f"{k}.tck", [A, B])
        write(tmp_path / "tables" / f"{k}.csv", "curve,x,y,z\na,0,0,0\na,1,1,1\nb,0,0,0\nb,2,2,2\n")
        save(tmp_path / f"case{k}" / f"line{k}.tck", [A])
    rows = (f"{k // 4},central,{'LR'[k // 2 % 2]},{k},0,0\n" for k in range(8))
    sides = write(tmp_path / "sides.csv", "subject,sulcus,hemi,x,y,z\n" + "".join(rows))
    assert layout(sides) == [{"central L": 1, "central R": 1}] * 2
    assert layout(tmp_path / "case1", tmp_path / "case2") == [{"curves": 1}] * 2
    assert layout(tmp_path / "lines") == [{"curves": 2}]
    assert layout(tmp_path / "sub-1", tmp_path / "sub-2") == [{"AF": 2}] * 2
    assert layout(tmp_path / "bundles") == [{"1": 2, "2": 2}]
    assert layout(tmp_path / "bundles", files_are_subjects=True) == [{"curves": 2}] * 2
    assert layout(tmp_path / "sub-1", tmp_path / "bundles" / "2.tck") == [{"AF": 2, "2": 2}]
    assert layout(tmp_path / "tables") == [{"a": 1, "b": 1}] * 2


def test_one_file_needs_no_option(tmp_path, rng):
    path = save(tmp_path / "arcs.tck", family(rng, count=20))
    results = run(path, "--json")["families"]["arcs"]
    assert (results["n"], results["flipped"]) == (20, 7)
    assert np.allclose(np.linalg.norm(results["mean"], axis=1), 40, atol=0.3)
    assert "10 of 50 tensors" in run(path)


def test_the_whole_pipeline(tmp_path, rng):
    rows = ["subject,curve,x,y,z"]
    for k, pair in enumerate(zip(family(rng, arc, 6), family(rng, hairpin, 6), strict=True)):
        named = {"arc_L": pair[0] - [50, 0, 0], "arc_R": (pair[0] - [50, 0, 0]) * [-1, 1, 1], "=$pin^$": pair[1]}
        rows += [f"{k},{name},{x},{y},{z}" for name, curve in named.items() for x, y, z in curve]
    path, volume, table, plot = (
        write(tmp_path / "all.csv", "\n".join(rows)),
        *(tmp_path / n for n in ("v.nii", "m.csv", "p.png")),
    )
    options = "--points", 12, "--keep", 9, "--voxel-size", 12, "--volume", volume, "--output", table, "--plot", plot
    results = run(path, *options, "--json")
    assert results["subjects"] == 6
    assert sum(len(entry["kept"]) for entry in results["families"].values()) == 9
    assert results["asymmetry"][0]["pair"] == ["arc_L", "arc_R"]
    assert results["asymmetry"][0]["rms"] < 1e-4
    assert results["volume"]["held_out"]["error"] > 0
    assert read_tensors(volume).mask.all()
    assert run(path, "--voxel-size", 30, "--volume", volume, "--no-held-out", "--json")["volume"]["held_out"] is None
    assert np.allclose(read_curves(table)[0], results["families"]["arc_L"]["mean"])
    assert "'=$pin^$" in table.read_text()
    assert plot.stat().st_size > 10_000
    with pytest.raises(ValueError, match="would overwrite"):
        run(tmp_path, "--output", path)
    with pytest.raises(ValueError, match="two names"):
        run(path, "--pair", "arc_L:other")


def test_real_subjects_come_closer_when_aligned(shared_data):
    folder = shared_data / "curves" / "minimal_bundles"
    before, after = (run(folder, "--json", *extra)["families"] for extra in ([], ["--align"]))
    assert list(after) == ["AF_L", "CC_ForcepsMajor", "CST_R"]
    for name, entry in after.items():
        assert entry["n"] == 5
        assert np.mean(entry["spread"]) < 0.5 * np.mean(before[name]["spread"])
