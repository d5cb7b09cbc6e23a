"""Every reader and writer of files at three sizes."""

import json
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gemmi
import gtsam
import nibabel as nib
import nrrd
import numpy as np
import pandas as pd
import SimpleITK as sitk
import trimesh
from dipy.io.gradients import read_bvals_bvecs
from dipy.io.image import load_nifti
from scipy.spatial.transform import RigidTransform, Rotation
from timing import Call, Case, sweep, table

from geodesica import io
from geodesica.imaging import Field
from geodesica.io.tensor_table import read_tensor_table, write_tensor_table
from geodesica.manifolds import SE3, SO3, SPD, to_quaternion

Race = tuple[Call, dict[str, Call]]


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape)


def _rigid(translations: np.ndarray, rotations: Rotation) -> np.ndarray:
    return RigidTransform.from_components(translations, rotations).as_matrix()


def _tum(path: Path, count: int) -> Race:
    def peer() -> object:
        rows = np.loadtxt(path, ndmin=2)
        return rows[:, 0], _rigid(rows[:, 1:4], Rotation.from_quat(rows[:, 4:]))

    rows = [1.3e9 + np.arange(count) / 100, _normal(count, 3), to_quaternion(SO3().random_point(count, 0))]
    np.savetxt(path, np.column_stack(rows), "%.6f", header="timestamp tx ty tz qx qy qz qw")
    return partial(io.read_poses, path), {"loadtxt and SciPy": peer}


def _kitti(path: Path, count: int) -> Race:
    def peer() -> object:
        rows = np.loadtxt(path).reshape(-1, 3, 4)
        return _rigid(rows[..., 3], Rotation.from_matrix(rows[..., :3]))

    np.savetxt(path, SE3().random_point(count, 0)[:, :3].reshape(-1, 12), "%.6e")
    return partial(io.read_poses, path), {"loadtxt and SciPy": peer}


def _orientations(path: Path, count: int) -> Race:
    def peer(read: Callable[[], np.ndarray]) -> object:
        rows = read().reshape(-1, 4)
        return Rotation.from_quat(rows[np.isfinite(rows).all(axis=1)]).as_matrix()

    rows = pd.DataFrame(to_quaternion(SO3().random_point(count, 0)), columns=["qx", "qy", "qz", "qw"])
    rows.iloc[5::10] = np.nan
    rows.assign(joint="wrist").to_csv(path, index=False, float_format="%.7f")
    return partial(io.read_dataset, path), {
        "genfromtxt and SciPy": partial(
            peer, partial(np.genfromtxt, path, delimiter=",", skip_header=1, usecols=range(4))
        ),
        "pandas and SciPy": partial(peer, lambda: pd.read_csv(path).iloc[:, :4].to_numpy()),
    }


def _cloud(path: Path, count: int) -> Race:
    np.savetxt(path, _normal(count, 3), "%.6f")
    return partial(io.read_points, path), {"loadtxt": partial(np.loadtxt, path)}


def _fcsv(path: Path, count: int) -> Race:
    rows = (f"{k},{x:.4f},{y:.4f},{z:.4f},0,0,0,1,1,1,0,F-{k},,\n" for k, (x, y, z) in enumerate(_normal(count, 3)))
    path.write_text("# Markups fiducial file version = 4.6\n# CoordinateSystem = 0\n" + "".join(rows))
    return partial(io.read_landmarks, path), {"pandas": partial(pd.read_csv, path, comment="#", header=None)}


def _markups(path: Path, count: int) -> Race:
    points = [{"label": f"F-{k}", "position": point} for k, point in enumerate(_normal(count, 3).tolist())]
    path.write_text(json.dumps({"markups": [{"controlPoints": points}]}, indent=4))
    return partial(io.read_landmarks, path), {}


def _ply(encoding: str, path: Path, count: int) -> Race:
    path.write_bytes(trimesh.exchange.ply.export_ply(trimesh.PointCloud(_normal(count, 3)), encoding))
    return partial(io.read_points, path), {"trimesh": partial(trimesh.load, path, process=False)}


def _protein(path: Path, count: int) -> Race:
    def peer() -> object:
        return np.array([residue.get_ca().pos.tolist() for residue in gemmi.read_structure(str(path))[0][0]])

    atoms = ["N", "CA", "C", "O", "CB", "CG", "CD1", "CD2"] * count
    path.write_text(
        "".join(
            f"ATOM  {k:5}  {atoms[k]:3} LEU A{k // 8:4}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00{atoms[k][0]:>12}\n"
            for k, (x, y, z) in enumerate(20 * _normal(8 * count, 3))
        )
    )
    return partial(io.read_points, path), {"gemmi": peer}


def _curves(path: Path, count: int) -> Race:
    def peer() -> object:
        return [rows.to_numpy() for _, rows in pd.read_csv(path).groupby(["subject", "curve"])[["x", "y", "z"]]]

    names = {"subject": np.arange(50 * count) // 500, "curve": np.arange(50 * count) // 50 % 10}
    rows = pd.DataFrame(names | dict(zip("xyz", _normal(3, 50 * count), strict=True)))
    rows.to_csv(path, index=False, float_format="%.4f")
    return partial(io.read_curves, path), {"pandas": peer}


def _graph(write: bool, path: Path, count: int) -> Race:
    """With a full information matrix at 6 digits, as g2o and GTSAM write it."""
    pairs = np.arange(count)[:, None] // 3 + np.column_stack([np.zeros(count, int), 1 + np.arange(count) % 3])
    poses = SE3().random_point(pairs.max() + 1, 0)
    io.write_pose_graph(
        io.PoseGraph(pairs, SE3().random_point(count, 1), SPD(6).random_point(count, 0), None, poses), path
    )
    gtsam.writeG2o(*gtsam.readG2o(str(path), True), str(path))
    if not write:
        return partial(io.read_pose_graph, path), {"GTSAM": partial(gtsam.readG2o, str(path), True)}
    theirs = partial(gtsam.writeG2o, *gtsam.readG2o(str(path), True), str(path))
    return partial(io.write_pose_graph, io.read_pose_graph(path), path), {"GTSAM": theirs}


def _transforms(write: bool, path: Path, count: int) -> Race:
    composite = sitk.CompositeTransform([sitk.AffineTransform(row[:9], row[9:]) for row in _normal(count, 12)])
    theirs = partial(sitk.WriteTransform, composite, path)
    if write:
        return partial(io.write_transform, SE3().random_point(count, 0), path), {"SimpleITK": theirs}
    theirs()
    return partial(io.read_transform, path), {"SimpleITK": partial(sitk.ReadTransform, path)}


def _tensor_table(write: bool, path: Path, count: int) -> Race:
    save = partial(write_tensor_table, _normal(count, 3), SPD(3).random_point(count, 0), path)
    save()
    load = partial(np.loadtxt, path, delimiter=",", skiprows=1, ndmin=2)
    if write:
        return save, {"savetxt": partial(np.savetxt, path, load())}
    return partial(read_tensor_table, path), {"loadtxt": load}


def _stack(path: Path, count: int) -> Race:
    np.save(path, SPD(3).random_point(count, 0))
    return partial(io.read_dataset, path), {"load and cholesky": lambda: np.linalg.cholesky(np.load(path))}


def _grid(voxels: int) -> tuple[int, int, int]:
    side = round(voxels ** (1 / 3))
    return side, side, voxels // side**2


def _image(write: bool, path: Path, voxels: int) -> Race:
    values = (1000 + 30 * _normal(*_grid(voxels))).astype(np.float32)
    save = partial(io.write_image, Field(values), path)
    save()
    if write:
        peers = {
            "nibabel": lambda: nib.save(nib.Nifti1Image(values, np.eye(4)), path),
            "pynrrd": partial(nrrd.write, str(path), values),
            "SimpleITK": lambda: sitk.WriteImage(sitk.GetImageFromArray(values.T, False), path, path.suffix != ".nii"),
        }
    else:
        peers = {
            "nibabel": lambda: nib.load(path).get_fdata(),
            "pynrrd": partial(nrrd.read, str(path)),
            "SimpleITK": lambda: sitk.GetArrayFromImage(sitk.ReadImage(path, sitk.sitkFloat64)),
        }
    able = {".mif": [], ".nrrd": ["pynrrd", "SimpleITK"]}.get(path.suffix, ["nibabel", "SimpleITK"])
    return save if write else partial(io.read_image, path), {name: peers[name] for name in able}


def _tensors(write: bool, path: Path, voxels: int) -> Race:
    shape = _grid(voxels)
    save = partial(io.write_tensors, Field(SPD(3).random_point(np.prod(shape), 0).reshape(*shape, 3, 3)), path)
    save()
    return save if write else partial(io.read_tensors, path), {}


def _scan(path: Path, voxels: int) -> Race:
    bvals, bvecs = path.with_name("scan.bval"), path.with_name("scan.bvec")
    nib.save(nib.Nifti1Image((500 + 30 * _normal(*_grid(voxels), 31)).astype(np.int16), np.eye(4)), path)
    np.savetxt(bvals, [[0] + [1000] * 30], "%d")
    np.savetxt(bvecs, SO3().random_point(31, 0)[:, 0].T, "%.6f")
    return partial(io.read_dwi, path), {"DIPY": lambda: (load_nifti(path), read_bvals_bvecs(bvals, bvecs))}


def _cases(folder: str) -> Iterator[Case]:
    readers = [
        ("`read_poses`, TUM", 3000, _tum, "a.txt"),
        ("`read_poses`, KITTI", 3000, _kitti, "a.txt"),
        ("`read_dataset`, quaternions with gaps", 3000, _orientations, "a.csv"),
        ("`read_dataset`, .npy", 10_000, _stack, "a.npy"),
        ("`read_points`, .xyz", 20_000, _cloud, "a.xyz"),
        ("`read_points`, text PLY", 20_000, partial(_ply, "ascii"), "a.ply"),
        ("`read_points`, binary PLY", 20_000, partial(_ply, "binary"), "a.ply"),
        ("`read_points`, PDB residues", 300, _protein, "a.pdb"),
        ("`read_landmarks`, .fcsv", 30, _fcsv, "a.fcsv"),
        ("`read_landmarks`, .mrk.json", 30, _markups, "a.mrk.json"),
        ("`read_curves`, table", 200, _curves, "a.csv"),
        ("`read_dwi`, .nii.gz", 20_000, _scan, "scan.nii.gz"),
    ]
    both = [
        ("pose_graph`, edges", 3000, _graph, "a.g2o"),
        ("transform`, .tfm", 10, _transforms, "a.tfm"),
        ("tensor_table`", 1000, _tensor_table, "a.csv"),
        # Asked for a.nii.gz, SimpleITK would take the data from an a.nii beside it.
        *((f"image`, {name[1:]}", 200_000, _image, name) for name in ("a.nii", "b.nii.gz", "a.nrrd", "a.mif")),
        ("tensors`, .nii", 50_000, _tensors, "a.nii"),
    ]
    for name, usual, prepare, file in readers:
        yield Case(name, usual, partial(prepare, Path(folder, file)))
    for name, usual, prepare, file in both:
        for verb in "read", "write":
            yield Case(f"`{verb}_{name}", usual, partial(prepare, verb == "write", Path(folder, file)))


def files() -> str:
    with tempfile.TemporaryDirectory() as folder:
        return sweep(_cases(folder))


def file_memory() -> str:
    """What one call allocates at ten times the usual size, beside the size of its file."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for case in _cases(folder):
            ours, _ = case.prepare(10 * case.usual)
            tracemalloc.start()
            ours()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows.append([case.name, f"{case.prepare.args[-1].stat().st_size / 1e6:.2f} MB", f"{peak / 1e6:.2f} MB"])
    return table(["call", "file", "peak memory"], rows)
