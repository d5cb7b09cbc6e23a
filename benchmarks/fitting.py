"""Reading scans and fitting tensors, beside DIPY."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.io.image import load_nifti
from dipy.reconst.dti import TensorModel
from timing import duration, race, seconds, table

from geodesica.imaging import DWI, Field, fit_tensors
from geodesica.io import read_dwi, read_image, read_tensors, write_image, write_tensors

SCANS = Path(__file__).resolve().parents[2] / "shared" / "data" / "dwi"


def _tiled(dwi: DWI, mask: np.ndarray, copies: tuple[int, int, int]) -> tuple[DWI, np.ndarray]:
    signal = np.asfortranarray(np.tile(dwi.signal, (*copies, 1)))
    return DWI(signal, dwi.bvals, dwi.directions, dwi.affine), np.tile(mask, copies)


def _brains() -> Iterator[tuple[str, DWI, np.ndarray]]:
    dwi, mask = read_dwi(SCANS / "prisma_ortho.nii.gz"), read_image(SCANS / "prisma_ortho_mask.nii.gz").values > 0
    yield "whole brain", dwi, mask
    yield "ten brains", *_tiled(dwi, mask, (2, 5, 1))


def _dipy(dwi: DWI, mask: np.ndarray) -> np.ndarray:
    model = TensorModel(gradient_table(dwi.bvals, bvecs=dwi.directions), fit_method="WLS")
    return model.fit(dwi.signal, mask=mask).quadratic_form


def _peak(function: Callable[[], object]) -> str:
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f} MB"


def fits() -> str:
    patch = read_dwi(*get_fnames(name="small_64D")), np.ones((10, 10, 10), bool)
    rows = []
    for name, dwi, mask in [("`small_64D`", *patch), ("`small_64D`, tiled", *_tiled(*patch, (4, 4, 4))), *_brains()]:
        ours, peer = partial(fit_tensors, dwi, mask), partial(_dipy, dwi, mask)
        size = f"{mask.sum():,} × {len(dwi.bvals)}"
        robust = duration(seconds(partial(ours, robust=True)))
        rows.append([name, size, *race(ours, peer), robust, _peak(ours), _peak(peer)])
    return table(["Scan", "Voxels × volumes", "Time", "DIPY WLS", "Robust", "Peak memory", "DIPY's"], rows)


def files() -> str:
    rows = []
    with TemporaryDirectory() as folder:
        scan, tensors = Path(folder, "scan.nii.gz"), Path(folder, "tensors.nii.gz")
        for name, dwi, mask in _brains():
            write_image(Field(dwi.signal, dwi.affine), scan)
            read = partial(read_dwi, scan, SCANS / "prisma_ortho.bval", SCANS / "prisma_ortho.bvec")
            write, again = partial(write_tensors, fit_tensors(dwi, mask), tensors), partial(read_tensors, tensors)
            rows.append([f"`read_dwi`, {name}", *race(read, partial(load_nifti, scan)), _peak(read)])
            rows.append([f"`write_tensors`, {name}", *race(write, None), _peak(write)])
            rows.append([f"`read_tensors`, {name}", *race(again, None), _peak(again)])
    return table(["Task", "Time", "DIPY", "Peak memory"], rows)
