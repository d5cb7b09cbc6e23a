import csv
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

from geodesica.cli.design import Study
from geodesica.imaging import Field
from geodesica.io import read_image, write_image, write_tensors
from geodesica.manifolds import from_rotvec


def save_table(path="subjects.csv", **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def save_matrices(logs):
    """Diagonal, so that the coordinates of the diagonal are these numbers less their mean."""
    np.save("points.npy", np.exp(logs)[..., None] * np.eye(logs.shape[1]))


def test_a_confound_explains_a_gap_and_a_true_effect_remains(run, rng):
    ill, site = np.arange(60) % 2, np.arange(60) // 20
    age = 40 + 8 * ill + 5 * rng.normal(size=60)
    logs = np.column_stack([0.05 * age, site == 1]) + 0.1 * rng.normal(size=(60, 2))
    save_matrices(logs)
    save_table(group=np.where(ill, "=$x^$", "+well"), age=age, site=site)
    words = "test", "points.npy", "subjects.csv", "--json", "--categorical", "site", "--tested"
    assert run(*words, "group")["coordinate_pvalues"][0] < 0.01
    results = run(*words, "group", "--confounds", "age,site", "-o", "out.csv", "--plot", "a.png")
    assert results["pvalue"] > 0.05
    assert results["levels"] == {"group": {"+well": 30, "=$x^$": 30}, "site": {"0": 20, "1": 20, "2": 20}}
    expected = np.linalg.lstsq(np.column_stack([ill, age, np.eye(3)[site]]), logs)[0][0]
    assert_allclose(results["coefficients"]["group = =$x^$"][::2], expected, atol=1e-7)
    header, first, *_ = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[-1] == "effect of group = =$x^$"
    assert_allclose(float(first[-1]), expected[0], atol=1e-7)
    assert imread("a.png").std() > 0.05
    by_site = run(*words, "site", "--confounds", "age")
    assert (np.array(by_site["coordinate_pvalues"]) <= 0.01).tolist() == [False, False, True]


def test_pairs_show_what_the_spread_of_subjects_hides(run, rng):
    subject, after = np.divmod(np.arange(24), 2)
    np.save(
        "points.npy",
        from_rotvec(
            rng.normal(0, 0.3, (12, 3))[subject] + rng.normal(0, 0.01, (24, 3)) + np.outer(after, [0, 0.05, 0])
        ),
    )
    save_table(who=subject, visit=after)
    words = "test", "points.npy", "subjects.csv", "--tested", "visit", "--json"
    paired = run(*words, "--groups", "who", "--plot", "a.svg")
    assert paired["n_groups"] == 12
    assert paired["pvalue"] < 0.01 < 0.5 < run(*words)["pvalue"]
    assert paired["coordinates"][np.argmin(paired["coordinate_pvalues"])] == "rotation y"


def test_rows_stay_with_their_points_when_some_are_left_out(run, rng):
    dose, arm = rng.normal(size=30), np.arange(30) % 3
    logs = (np.where(arm < 2, 0.5, -3) * dose)[:, None]
    logs[4] = np.nan
    save_matrices(logs)
    save_table(dose=np.where(np.isin(range(30), [4, 5, 6]), "", dose), arm=np.array(list("abc"))[arm])
    options = "--tested dose --skip-invalid --skip-missing --only arm=A --only arm=b --json"
    results = run("test", "points.npy", "subjects.csv", *options.split())
    assert (results["n"], results["skipped"], results["incomplete"]) == (18, 1, 1)
    assert_allclose(results["coefficients"]["dose"], [0.5])


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("--tested sex", ["no column 'sex'", "group"]),
        ("--tested group --confounds code", ["'group = b'", "'code'", "told apart"]),
        ("--tested group --confounds GROUP", ["'group' is both"]),
        ("--tested group --only code=1", ["'group' is 'b' in every row"]),
        ("--tested group --only code=7", ["has '7' in column 'code'"]),
        ("--tested group --only code", ["--only takes"]),
        ("--tested group --confounds name", ["'name' has another name in each row"]),
        ("--tested group --groups code", ["only 2 independent"]),
        ("--tested rare", ["'rare = row 1'", "line 7"]),
        ("--tested group --confounds gappy", ["line 7, column 'gappy'", "missing"]),
        ("--tested group --groups gappy", ["line 7, column 'gappy'", "missing"]),
        ("--tested group -o subjects.csv", ["would overwrite"]),
    ],
)
def test_a_design_that_cannot_answer_is_explained(run, rng, options, parts):
    save_matrices(rng.normal(size=(12, 2)))
    odd = np.arange(12) == 5
    columns = {"rare": np.where(odd, "row 1", "no"), "gappy": np.where(odd, "", np.arange(12).astype(str))}
    save_table(name=list("abcdefghijkl"), group=list("ab" * 6), code=[0, 1] * 6, **columns)
    message = run("test", "points.npy", "subjects.csv", *options.split(), status=1)
    assert all(part in message for part in parts), message


def test_the_table_must_match_the_points(run, rng):
    save_matrices(rng.normal(size=(12, 2)))
    save_table(age=range(11))
    assert "11 rows below its header" in run("test", "points.npy", "subjects.csv", "--tested", "age", status=1)
    assert "Name a table" in run("test", "points.npy", "--tested", "age", status=1)


def test_likely_slips_get_warnings(run, capsys):
    save_table(Subject=np.arange(20) // 2, visit=[0, 1] * 10, site=np.arange(20) % 3, sex=["Femal", *"MMF" * 6, "F"])
    Study(Path("subjects.csv"), ["visit"], ["site,sex"], None, None, None).code()
    warnings = capsys.readouterr().err
    assert all(part in warnings for part in ("share their 'Subject'", "'site' counts as", "line 2, column 'sex'"))


@pytest.fixture
def cohort(run, rng):
    """Age changes every voxel, and illness one. The last slice is background."""
    Path("study").mkdir()
    ill = np.arange(24) % 2
    age, affine = 40 + 4 * ill + 5 * rng.normal(size=24), np.diag([2, 2, 2, 1])
    for k in range(24):
        volume = 1 - 0.01 * age[k] + 0.005 * rng.normal(size=(3, 3, 3))
        volume[1, 2, 0] -= 0.1 * ill[k]
        volume[..., -1] = 0
        write_image(Field(volume, affine), f"study/s{k}_fa.nii")
        write_tensors(Field(volume[..., None, None] * np.eye(3), affine), f"study/s{k}.nrrd")
    files = [f".\\s{k}_fa.nii" for k in range(24)]
    save_table("study/subjects.csv", id=range(24), fa=files, group=np.where(ill, "patient", "control"), age=age)
    return "dti", "test", "study/subjects.csv", "--tested", "group", "--confounds", "age"


def test_maps_and_tensors(run, cohort):
    maps = run(*cohort, "--significant", "maps.nii", "--level", 0.01, "--plot", "a.png", "--json")
    tensors = run(*cohort, "--significant", "tensors.nii", "--level", 0.01, "--images", "s{id}.nrrd", "--json")
    for name, results in {"maps": maps, "tensors": tensors}.items():
        assert (results["voxels"], results["peak"]) == (18, [2, 4, 0])
        assert_array_equal(np.argwhere(read_image(f"{name}.nii").values), [[1, 2, 0]])
    assert_allclose(maps["peak_coefficients"]["group = patient"], -0.1, atol=0.01)
    assert imread("a.png").std() > 0.05
    assert run(*cohort, "--keep-zeros", "--json")["voxels"] == 27
    write_image(Field(np.indices((3, 3, 3))[0] > 0, np.diag([2, 2, 2, 1])), "mask.nii")
    assert run(*cohort, "--mask", "mask.nii", "--json")["voxels"] == 12


def test_faults_of_images_are_named(run, cohort):
    assert "would overwrite" in run(*cohort, "--images", "s{id}.nrrd", "-o", "study/s3_fa.nii", status=1)
    assert "is a map" in run(*cohort, "--metric", "affine", status=1)
    write_image(Field(np.ones((3, 3, 3))), "study/s5_fa.nii")
    assert "s5_fa.nii" in run(*cohort, status=1)
    Path("study/s5_fa.nii").unlink()
    assert "line 7, column 'fa': there is no file" in run(*cohort, status=1)
    table = Path("study/subjects.csv")
    table.write_text(table.read_text().replace("s5_fa", "s0_fa"))
    assert "is in line 2 too" in run(*cohort, status=1)
