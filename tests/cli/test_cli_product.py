"""What holds for every command."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import shapes
from curve_shapes import family
from graphs import SIGMAS, complete, simulate
from lumps import lump, sampled
from optional import needs
from phantoms import add_noise, cylinders
from scans import fibres, scheme, signal_of
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from typer.main import get_command
from warped import Bend, head

from geodesica.cli import app
from geodesica.cli.job import Job
from geodesica.cli.output import print_json
from geodesica.imaging import Field
from geodesica.io import PoseGraph, write_image, write_pose_graph, write_tensors
from geodesica.manifolds import SPD

FOLDER = "données d'été [1]"
EXAMPLES = {
    "stats": "points.npy",
    "compare": "points.npy --metric euclidean --folds 2",
    "test": "points.npy ages.csv --tested age -o new.csv",
    "classify": "labelled.npz --folds 2",
    "curves": "curves.csv --points 6 -o new.csv",
    "dti fit": "scan.nii new.nii",
    "dti convert": "a0.nrrd new.nii",
    "dti maps": "a0.nrrd --fa new.nii",
    "dti filter": "a0.nrrd new.mif --sigma 1",
    "dti resample": "a0.nrrd new.nrrd --voxel-size 2",
    "dti interpolate": "a0.nrrd --at 1,1,1 -o new.csv",
    "dti extrapolate": "a0.nrrd new.nii.gz",
    "dti segment": "a0.nrrd new.nii --at 1,1,1",
    "dti atlas": "a0.nrrd a1.nrrd -o new.nii.gz",
    "dti group-test": "a?.nrrd b?.nrrd -o new.nii",
    "dti test": "scans.csv --tested group -o new.nii",
    "dti template": "head0.nii head1.nii -o new.nii",
    "register points": "cloud.txt cloud.txt --noise 1 -o new.mat",
    "register surfaces": "cloud.txt cloud.txt -o new.tfm",
    "register images": "image.nii image.nii --no-search -o new.txt",
    "register multiple": "graph.g2o -o new.g2o",
    "register deformable": "head0.nii head1.nii --warp new.nii.gz",
    "register features": "lump.nii lump.nii --intensity 5e-1 -o new.tfm",
    "register series": "image.nii later.nii -o new.nii",
    "register trajectories": "eye.tum hand.tum",
    "register hand-eye": "hand.tum eye.tum",
}


def leaves(command, words=()):
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    return {key: leaf for name, part in command.commands.items() for key, leaf in leaves(part, (*words, name)).items()}


COMMANDS = leaves(get_command(app))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs") / FOLDER, np.random.default_rng(0)
    folder.mkdir()
    np.save(folder / "points.npy", SPD(2).random_point(30, rng))
    rows = [np.column_stack([np.full(len(curve), k), curve]) for k, curve in enumerate(family(rng, count=4))]
    np.savetxt(folder / "curves.csv", np.vstack(rows), delimiter=",")
    bvals, directions = scheme()
    write_image(Field(500 * signal_of(fibres(rng, (2, 2, 2)), bvals, directions)), folder / "scan.nii")
    np.savetxt(folder / "scan.bval", bvals)
    np.savetxt(folder / "scan.bvec", directions)
    clean = np.where(
        np.arange(6)[:, None, None, None, None] < 3, cylinders([0, 1, 0]), np.ones((4, 3, 1, 1)) * np.eye(3)
    )
    for name in (f"{group}{k}.nrrd" for group in "ab" for k in range(4)):
        write_tensors(Field(add_noise(clean, 0.1, rng)), folder / name)
    np.savetxt(folder / "ages.csv", np.arange(30), header="age", comments="")
    (folder / "scans.csv").write_text("scan,group\n" + "".join(f"{g}{k}.nrrd,{g}\n" for g in "ab" for k in range(4)))
    np.savetxt(folder / "cloud.txt", shapes.bumpy_ellipsoid(rng, 30))
    image = 1 + gaussian_filter(rng.normal(size=(20, 20, 20)), 2)
    write_image(Field(image), folder / "image.nii")
    write_image(Field(1.2 * image + rng.normal(0, 1e-3, image.shape)), folder / "later.nii")
    write_image(sampled(lump(np.random.default_rng(0)), (48,) * 3), folder / "lump.nii")
    np.savez(folder / "labelled.npz", covs=SPD(2).random_point(20, rng), labels=np.arange(20) % 2)
    for k in range(2):
        write_tensors(head(Bend(k, k), noise=0.01, seed=k), folder / f"head{k}.nii")
    hand = rng.normal(0, 0.5, (30, 6))
    for name, poses in ("hand", hand), ("eye", hand + rng.normal(0, 0.003, hand.shape)):
        quaternions = Rotation.from_rotvec(poses[:, 3:]).as_quat()
        np.savetxt(folder / f"{name}.tum", np.column_stack([np.arange(30), poses[:, :3], quaternions]))
    write_pose_graph(PoseGraph(*simulate(complete(4), rng)[:2], np.diag(SIGMAS**2)), folder / "graph.g2o")
    return folder


def words_of(name, folder):
    """Files are named by their whole paths."""
    return [*name.split(), *(folder / word if "." in word else word for word in EXAMPLES[name].split())]


def test_options_are_alike():
    assert set(COMMANDS) == {"demo", *EXAMPLES}
    kinds = {}
    for command in COMMANDS.values():
        names = {name: parameter for parameter in command.params for name in parameter.opts}
        assert {"--json", "--plot"} <= set(names)
        assert ("--output" in names) == ("-o" in names)
        for name, parameter in names.items():
            assert parameter.help.endswith(".")
            if name.startswith("--"):
                assert kinds.setdefault(name, parameter.metavar) == parameter.metavar, name


def test_no_help_imports_the_numerical_libraries():
    script = f"""
import sys
from geodesica.cli import app
for name in ["", "dti", "register", *{list(COMMANDS)}]:
    app([*name.split(), "--help"], standalone_mode=False)
assert not {{"numba", "sklearn", "numpy", "matplotlib"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Usage") == len(COMMANDS) + 3


@pytest.fixture
def redirected(run, monkeypatch):
    """What a command prints into a file or a pipe on Windows."""

    def redirected(*words):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
            run(*words)
        return stream.buffer.getvalue().decode("cp1252")

    return redirected


@pytest.mark.parametrize("name", ["", "dti", "register", *COMMANDS])
def test_help_loses_nothing_in_cp1252(redirected, name):
    printed = redirected(*name.split(), "--help")
    assert "Usage" in printed
    assert "?" not in printed


@pytest.mark.parametrize("name", EXAMPLES)
def test_reports_lose_nothing_when_redirected(redirected, inputs, name):
    printed = redirected(*words_of(name, inputs))
    assert printed
    assert "?" not in printed


def test_a_name_outside_the_code_page_is_saved_and_reported(redirected, inputs):
    assert "Saved ?.nii" in redirected("dti", "convert", inputs / "a0.nrrd", "脳.nii")
    assert Path("脳.nii").exists()


def test_patterns_where_the_shell_expands_none(run, inputs, monkeypatch):
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.chdir(inputs)
    assert run("dti", "group-test", "a?.nrrd", "b?.nrrd", "--json")["subjects"] == [4, 4]
    assert run("stats", "point*.npy", "--json")["n"] == 30


@pytest.mark.parametrize("name", EXAMPLES)
def test_awkward_paths(run, inputs, name):
    words = words_of(name, inputs)
    outputs = [str(word) for word in words if Path(word).name.startswith("new.")]
    assert run(*words, "--json")["saved"] == outputs
    assert all(Path(output).exists() for output in outputs)


@needs("zarr")
def test_a_store_at_an_awkward_path(run, inputs):
    run("dti", "extrapolate", inputs / "a0.nrrd", inputs / "new.zarr")
    assert (inputs / "new.zarr" / "zarr.json").exists()


@pytest.mark.parametrize("name", EXAMPLES)
def test_inputs_are_never_overwritten(run, inputs, monkeypatch, tmp_path, name):
    monkeypatch.chdir(inputs)
    link = tmp_path / "link.png"
    link.hardlink_to(next(inputs.glob(EXAMPLES[name].split()[0])))
    assert "would overwrite" in run(*words_of(name, Path()), "--plot", link, status=1)


@pytest.mark.parametrize("content", [None, b"", bytes(range(256)) * 9], ids=["missing", "empty", "noise"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_bad_file_is_named(run, inputs, tmp_path, name, content):
    words, first = words_of(name, inputs), len(name.split())
    words[first] = tmp_path / f"bad{words[first].suffix}"
    if content is not None:
        words[first].write_bytes(content)
    message = run(*words, status=1)
    assert message.startswith("Error: ")
    assert words[first].name in message


@pytest.mark.parametrize("number", [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)])
def test_a_signal_leaves_no_draft(run, inputs, monkeypatch, tmp_path, request, number):
    request.addfinalizer(partial(signal.signal, number, signal.signal(number, signal.SIG_DFL)))  # if run under nohup
    monkeypatch.setattr("geodesica.io.write_image", lambda *_: signal.raise_signal(number))
    words = "dti", "atlas", inputs / "a0.nrrd", inputs / "a1.nrrd", "-o", "mean.nii", "--variance", "v.nii"
    run(*words, status=128 + number)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
@pytest.mark.parametrize("name", ["new.nii", "new.nii.gz", "new.nrrd", "new.mif"])
def test_a_full_disk_names_the_file(run, inputs, tmp_path, monkeypatch, name):
    import resource

    def finish_with_little_room(*arguments, finish=Job.finish):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            finish(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(Job, "finish", finish_with_little_room)
    assert run("dti", "convert", inputs / "a0.nrrd", name, status=1).startswith(f"Error: {name}: ")
    assert not list(tmp_path.iterdir())


def test_an_overflow_is_no_traceback(run, inputs, monkeypatch):
    monkeypatch.setattr("geodesica.registration.register_points", lambda source, target, noise, robust: noise**2)
    assert "extreme size" in run(*words_of("register points", inputs), "--noise", "1e300", status=1)


def test_json_is_strict(capsys):
    print_json({"values": np.array([1, np.nan, -np.inf]), "label": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"values": [1, None, None], "label": "NaN"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(run, inputs):
    name = os.fsdecode(b"=$\\x \xe9$.csv")
    Path(name).write_bytes((inputs / "curves.csv").read_bytes())
    run("curves", name, "--points", "6", "-o", "means.csv", "--plot", "means.png")
    assert Path("means.csv").read_text("utf-8").splitlines()[1].startswith("'=$")


@needs("dask")
def test_several_tables_of_orientations_have_their_gaps_skipped(run, rng):
    for name in "ab":
        quaternions = rng.normal([0, 0, 0, 1], 0.01, (5, 4))
        quaternions[2] = np.nan
        np.savetxt(name, quaternions, header="qx qy qz qw")
    results = run("stats", "a", "b", "--json")
    assert (results["n"], results["skipped"]) == (8, 2)


def test_a_workbook_is_to_be_saved_as_csv(run):
    zipfile.ZipFile("poses.xlsx", "w").close()
    assert "CSV" in run("stats", "poses.xlsx", status=1)


@needs("dask")
def test_a_bad_sample_among_small_files_names_its_file(run, rng):
    points = SPD(2).random_point(10, rng)
    np.save("a.npy", points)
    points[7] = np.nan
    np.save("b.npy", points)
    assert "sample 7 of b.npy" in run("stats", "a.npy", "b.npy", status=1)
