"""Maps, segmentation and group statistics of tensor fields."""

import runpy
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from dipy.reconst import dti
from scipy.ndimage import find_objects, gaussian_filter
from timing import duration, race, seconds, table

from geodesica import imaging
from geodesica.imaging import Field
from geodesica.io import read_tensors
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
PHANTOMS = runpy.run_path(str(ROOT / "tests" / "support" / "phantoms.py"))
METRIC = AffineInvariant(SPD(3))
SPLENIUM = [0, -6, -20]


@cache
def _brains() -> tuple[Field, Field]:
    """A brain cut to its bounding box, and the same resampled to ten times as many voxels."""
    whole = read_tensors(DATA / "tensors/fsl_ortho_tensor.nii.gz", "fsl")
    (box,) = find_objects(whole.mask.view(np.uint8))
    affine = whole.affine.copy()
    affine[:3, 3] = whole.to_world([side.start for side in box])
    brain, zoom = Field(whole.values[box], affine), 10 ** (1 / 3)
    grid = Field(np.zeros((zoom * np.array(brain.shape)).astype(int)), affine @ np.diag([*[1 / zoom] * 3, 1]))
    return brain, imaging.resample(brain, grid)


def _size(field: Field) -> str:
    return f"{field.mask.sum():,} voxels"


def _dipy_map(name: str, field: Field) -> np.ndarray:
    values, vectors = dti.decompose_tensor(field.values[field.mask])
    return (
        dti.color_fa(dti.fractional_anisotropy(values), vectors) if name == "color_fa" else getattr(dti, name)(values)
    )


def maps() -> str:
    rows = []
    for name in ("fractional_anisotropy", "mean_diffusivity", "color_fa", "geodesic_anisotropy"):
        races = [race(partial(getattr(imaging, name), f), partial(_dipy_map, name, f)) for f in _brains()]
        rows.append([f"`{name}`", *races[0], *races[1]])
    return table(["map", *(title for field in _brains() for title in (_size(field), "DIPY"))], rows)


def segmentation() -> str:
    cases = {name: PHANTOMS["bundle"](*recipe, seed=1) for name, recipe in PHANTOMS["BUNDLES"].items()}
    cases["ventricles"] = PHANTOMS["ventricles"](DATA)
    for name, field in zip(("corpus callosum", "the same, resampled"), _brains(), strict=True):
        seed = np.zeros(field.shape, bool)
        seed[*np.rint(field.to_voxel(SPLENIUM)).astype(int)] = True
        cases[name] = field, None, seed
    rows = []
    for name, (field, truth, seed) in cases.items():
        regions = [imaging.segment(field, seed, model) for model in ("gaussian", "distance")]
        scores = ["" if truth is None else f"{PHANTOMS['dice'](region, truth):.3f}" for region in regions]
        sizes = [f"{volume.sum():,}" for volume in (field.mask, seed, regions[0])]
        rows.append([name, *sizes, duration(seconds(partial(imaging.segment, field, seed))), *scores])
    return table(["structure", "voxels", "seed", "found", "time", "Dice, Gaussian", "Dice, distance"], rows)


def _subjects(field: Field, count: int) -> list[Field]:
    generator, subjects = np.random.default_rng(0), []
    for _ in range(count):
        values = field.values.copy()
        values[field.mask] = PHANTOMS["add_noise"](values[field.mask], 0.15, generator)
        subjects.append(Field(values, field.affine))
    return subjects


def groups() -> str:
    brain, large = _brains()
    imaging.atlas(_subjects(brain, 2))
    rows = []
    for field, count in (brain, 20), (brain, 8), (large, 8):
        subjects = _subjects(field, 2 * count)
        times = [time.perf_counter()]
        imaging.atlas(subjects)
        times.append(time.perf_counter())
        imaging.group_test(subjects[:count], subjects[count:], random_state=0)
        rows.append([f"{count} + {count}, {_size(field)}", *map(duration, np.diff([*times, time.perf_counter()]))])
    return table(["subjects", "`atlas`", "`group_test`"], rows)


def false_alarms() -> str:
    generator, runs, shape, rows = np.random.default_rng(0), 600, (5, 5, 3), []
    for first, second, blur, missing in (5, 5, 0, 0), (4, 12, 1.5, 0), (10, 10, 1.5, 0.05), (20, 20, 0, 0):
        alarms = 0
        for _ in range(runs):
            noise = gaussian_filter(generator.normal(size=(first + second, *shape, 3, 3)), blur, axes=(1, 2, 3))
            values = METRIC.exp(0.15 * (noise + noise.mT) / noise.std(), np.eye(3))
            fields = [Field(each, mask=generator.random(shape) >= missing) for each in values]
            test = imaging.group_test(fields[:first], fields[first:], n_permutations=199, random_state=generator)
            alarms += test.significant().any()
        rows.append([f"{first} + {second}", f"{blur:g}", f"{missing:.0%}", f"{alarms / runs:.1%}"])
    return table(["subjects", "blur of the noise, in voxels", "voxels missing", "fields with a false alarm"], rows)
