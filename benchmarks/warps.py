"""Deformable registration of real brains: known warps, pairs of heads beside ANTs, growth, and whole studies."""

import os
import subprocess
import sys
import time
import tracemalloc
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits
from timing import duration, table, times

from geodesica.imaging import DWI, Field, fit_tensors, fractional_anisotropy, regression_test, resample
from geodesica.io import read_deformation, read_dwi, read_image, write_image
from geodesica.manifolds import SPD
from geodesica.metrics import LogEuclidean
from geodesica.registration import Deformation, build_template, register_deformable, register_images

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "dwi"
ANTS = os.environ.get("ANTS_PYTHON") or (find_spec("ants") and sys.executable)
SYN = """
import sys, time, ants
moving, fixed = map(ants.image_read, sys.argv[1:3])
began = time.process_time()
ants.registration(fixed, moving, "SyN", outprefix=sys.argv[3], random_seed=1)
print(time.process_time() - began)
"""
FLAT = LogEuclidean(SPD(3))


@cache
def brain(name: str) -> Field:
    dwi = read_dwi(DATA / f"{name}.nii.gz")
    if name == "canon_37000":  # its table is flipped along the grid's first axis
        axis = dwi.affine[:3, 0] / np.linalg.norm(dwi.affine[:3, 0])
        dwi = DWI(dwi.signal, dwi.bvals, dwi.directions - 2 * np.outer(dwi.directions @ axis, axis), dwi.affine)
    mask = DATA / f"{name}_mask.nii.gz"
    return fit_tensors(dwi, read_image(mask) if mask.exists() else None)


def anisotropy(field: Field) -> Field:
    return Field(fractional_anisotropy(field), field.affine)


def smooth_moves(field: Field, rms: float, width: float, rng: np.random.Generator) -> np.ndarray:
    """White noise under a Gaussian of `width` mm."""
    moves = ndimage.gaussian_filter(rng.normal(size=(*field.shape, 3)), [*width / field.voxel_size, 0], mode="wrap")
    return moves * rms / np.sqrt(np.square(moves[field.mask]).sum(axis=1).mean())


def scanned(field: Field, moves: np.ndarray, rng: np.random.Generator) -> Field:
    """Warped, measured along 20 directions at b = 1000 with Rician noise of 1/20 of b = 0, and fitted."""
    warp = Deformation(Field(moves, field.affine))
    inside = resample(Field(field.mask, field.affine), field, warp, labels=True).values > 0
    tensors = resample(field, field, warp, FLAT).values[inside]
    height, angle = np.linspace(0.025, 0.975, 20), 2.39996 * np.arange(20)
    radius = np.sqrt(1 - height**2)
    directions = np.vstack([np.zeros(3), np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])])
    dwi = DWI(np.zeros((*field.shape, 21), np.float32), [0] + 20 * [1000], directions, field.affine)
    clean = np.exp(-tensors.reshape(-1, 9) @ dwi.b_matrices.reshape(-1, 9).T)
    real, imaginary = rng.standard_normal((2, *clean.shape), np.float32) / 20
    dwi.signal[inside] = np.hypot(clean + real, imaginary)
    return fit_tensors(dwi, inside)


def agreement(source: Field, target: Field, transform: np.ndarray | Deformation) -> str:
    moved = resample(source, target, transform)
    both, (ours, theirs) = moved.mask & target.mask, map(fractional_anisotropy, (moved, target))
    a, b = (np.linalg.eigh(field.values[both & (theirs > 0.4)])[1][..., -1] for field in (moved, target))
    angle = np.degrees(np.median(np.arccos(abs(np.vecdot(a, b)).clip(0, 1))))
    return f"{angle:.1f}°, {np.corrcoef(ours[both], theirs[both])[0, 1]:.2f}"


def from_rigid(deformation: Deformation, target: Field) -> float:
    here = target.to_world(np.argwhere(fractional_anisotropy(target) > 0.3))
    there = deformation.apply_inverse(here)
    return Rotation.align_vectors(there - there.mean(axis=0), here - here.mean(axis=0))[1] / np.sqrt(len(here))


def timed(source: Field, target: Field) -> tuple[Deformation, float]:
    with threadpool_limits(1):
        began = time.process_time()
        return register_deformable(source, target), time.process_time() - began


def syn(source: Field, target: Field) -> tuple[Deformation, float]:
    with TemporaryDirectory() as folder:
        files = [f"{folder}/{name}.nii" for name in ("moving", "fixed")]
        for field, file in zip((source, target), files, strict=True):
            write_image(anisotropy(field), file)
        options = {"env": {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}, "capture_output": True, "check": True}
        taken = float(subprocess.run([ANTS, "-c", SYN, *files, f"{folder}/"], **options).stdout)
        return read_deformation(f"{folder}/1Warp.nii.gz", f"{folder}/0GenericAffine.mat"), taken


def heads() -> str:
    pairs = ["canon_9000 prisma_ortho", "tosh_all prisma_axis", "uih_PA tosh_all", "prisma_axis canon_37000"]
    pairs += ["dec_HFS canon_9000", "tosh_all dec_HFS", "prisma_axis prisma_ortho", "canon_37000 canon_9000"]
    register_deformable(brain("uih_PA"), brain("tosh_all"))
    rows = []
    for index, pair in enumerate(pairs):
        source, target = map(brain, pair.split())
        rigid = register_images(anisotropy(source), anisotropy(target), init="centres").transform
        (ours, taken), theirs = timed(source, target), ["", ""]
        if ANTS and index in (0, 3):
            warp, longer = syn(source, target)
            theirs = [agreement(source, target, warp), times(longer / taken)]
        scores = agreement(source, target, rigid), agreement(source, target, ours)
        shape = f"{from_rigid(ours, target):.1f} mm", f"{ours.jacobian_determinant().min():.2f}"
        rows.append([pair.replace(" ", " → "), *scores, theirs[0], *shape, duration(taken), theirs[1]])
    return table(["pair", "rigid", "ours", "SyN on FA", "from rigid", "least Jacobian", "our time", "SyN's"], rows)


def known_warps() -> str:
    rows, rng = [], np.random.default_rng(7)
    for name, rms, width in [
        ("prisma_ortho", 4, 20),
        ("prisma_ortho", 4, 12),
        ("tosh_all", 4, 15),
        ("dec_HFS", 4, 15),
        ("prisma_ortho", 0, 15),
    ]:
        moves = smooth_moves(field := brain(name), rms, width, rng)
        source, target = scanned(field, 0 * moves, rng), scanned(field, moves, rng)
        white, cells = ndimage.gaussian_filter(fractional_anisotropy(target), 0.7) > 0.3, []
        for pair in (source, target), (anisotropy(source), anisotropy(target)):
            found = register_deformable(*pair)
            errors = np.linalg.norm(found.displacements.values - moves, axis=-1)[white]
            cells += [f"{np.sqrt(np.mean(errors**2)):.2f} mm", f"{found.jacobian_determinant().min():.2f}"]
        rows.append([name, f"{rms} mm", f"{width} mm", *cells])
    return table(
        ["brain", "warp", "width", "error by tensors", "least Jacobian", "error by FA", "least Jacobian"], rows
    )


def growth() -> str:
    rows = []
    for voxel in 6, 3, 1.4:
        pair = []
        for field in brain("canon_9000"), brain("prisma_ortho"):
            steps = voxel / field.voxel_size
            pair.append(
                resample(
                    field, Field(np.zeros((field.shape / steps).astype(int)), field.affine * [*steps, 1]), metric=FLAT
                )
            )
        found, taken = timed(*pair)
        tracemalloc.start()
        register_deformable(*pair)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with threadpool_limits(1):
            began = time.process_time()
            resample(*pair, found)
            warping = time.process_time() - began
        rows.append(
            [f"{voxel} mm", f"{pair[1].mask.sum():,}", duration(taken), f"{peak / 1e6:.0f} MB", duration(warping)]
        )
    return table(["voxels", "in the brain", "`register_deformable`", "its peak memory", "`resample`"], rows)


def study(names: tuple[str, ...], count: int, rise: float, seed: int) -> list[list[str]]:
    """Half of the subjects have a lesion in the splenium. Age changes the shape of the brain, and no tissue."""
    rng, first, subjects = np.random.default_rng(seed), brain(names[0]), np.arange(count)
    patient, head, age = subjects % 2, subjects // 2 % len(names), rng.permutation(np.linspace(-1, 1, count))
    ball = np.linalg.norm(first.to_world(np.moveaxis(np.indices(first.shape), 0, -1)) - [0, -6, -20], axis=-1) < 10
    fields, lesions, bases = [], [], []
    for field in map(brain, names):
        carry = None if field is first else register_deformable(first, field)
        lesion = resample(Field(ball, first.affine), field, carry).values * fractional_anisotropy(field) > 0.3
        pose = (
            None if field is first else register_images(anisotropy(field), anisotropy(first), init="centres").transform
        )
        bases.append((field, lesion, smooth_moves(field, 3, 15, rng), pose))
    for ill, years, (field, lesion, ageing, _) in zip(patient, age, (bases[k] for k in head), strict=True):
        values = field.values + rise * ill * lesion[..., None, None] * np.eye(3)
        moves = smooth_moves(field, 3, 15, rng) + years * ageing
        fields.append(scanned(Field(values, field.affine, field.mask), moves, rng))
        lesions.append(resample(Field(lesion, field.affine), field, Deformation(Field(moves, field.affine))))
    began = time.process_time()
    template, deformations, _ = build_template(fields)
    taken, rows = duration(time.process_time() - began), []
    others = {f"head {k}": head == k for k in range(1, len(names))}
    for label, grid, moves in ("warps", template, deformations), ("no warps", first, [bases[k][3] for k in head]):
        aligned = [resample(field, grid, move) for field, move in zip(fields, moves, strict=True)]
        truth = np.mean([resample(one, grid, move).values for one, move in zip(lesions, moves, strict=True)], 0) >= 0.5
        far = ndimage.distance_transform_edt(~truth, grid.voxel_size) > 6
        options = {"n_permutations": 199, "random_state": 0}
        found = regression_test(aligned, patient, others | {"age": age}, **options).significant()
        alarms = regression_test(aligned, age, others | {"patient": patient}, **options)
        cells = f"{found[truth].sum()} of {truth.sum()}", found[far].sum(), alarms.significant().sum()
        rows.append([label, f"{rise * 1e3:g} µm²/ms", *map(str, cells), f"{alarms.pvalue.min():.2f}", taken])
        taken = ""
    return rows


def studies() -> str:
    headers = ["20 subjects", "rise", "lesion found", "found over 6 mm from it", "found for age", "least p for age"]
    return table([*headers, "`build_template`"], study(("prisma_ortho", "tosh_all"), 20, 0.5e-3, 0))
