import gzip
from pathlib import Path

import numpy as np
import pytest
import shapes
from matplotlib.image import imread
from numpy.testing import assert_allclose
from optional import needs, optional

from geodesica.manifolds import SE3

sitk = optional("SimpleITK")

LPS = np.array([-1.0, -1.0, 1.0])


def save(name, points, labels):
    rows = [f"{label},{x},{y},{z}" for label, (x, y, z) in zip(labels, points, strict=True)]
    with open(name, "w") as file:
        file.write("\n".join(["label,r,a,s", *rows]))


def test_landmarks_are_paired_by_label_and_simpleitk_moves_them_alike(run, rng):
    truth, source = SE3().random_point(1, rng)[0], rng.normal(scale=30, size=(12, 3))
    target, labels = SE3().act(truth, source) + rng.normal(scale=0.01, size=(12, 3)), [f"$p^{k}" for k in range(12)]
    target[4] += 20
    save("a.csv", source, labels)
    save("b.csv", target[:0:-1], labels[:0:-1])
    arguments = "register", "points", "a.csv", "b.csv", "--robust"
    results = run(*arguments, "--json", "--output", "t.tfm", "--inverse", "i.mat", "--plot", "p.png")
    assert (results["n"], results["paired_by"], results["outliers"]) == (11, "label", ["$p^4"])
    assert_allclose(results["transform"], truth, atol=0.02)
    assert_allclose(sitk.ReadTransform("t.tfm").TransformPoint(source[0] * LPS), target[0] * LPS, atol=0.1)
    assert_allclose(sitk.ReadTransform("i.mat").TransformPoint(target[0] * LPS), source[0] * LPS, atol=0.1)
    assert imread("p.png").std() > 0.05
    assert "Left out: $p^4" in run(*arguments)
    assert "Cannot pair 12 landmarks with 11" in run(*arguments, "--by-order", status=1)
    save("b.csv", target, [*labels[:11], labels[0]])
    assert "occurs twice" in run(*arguments, status=1)


def test_rows_numbered_from_0_and_from_1_are_paired_by_order(run, rng):
    points = rng.normal(size=(6, 3))
    save("a.csv", points, range(6))
    save("b.csv", points + 1, range(1, 7))
    results = run("register", "points", "a.csv", "b.csv", "--noise", "1", "--json")
    assert (results["n"], results["paired_by"]) == (6, "order")


@pytest.mark.filterwarnings("ignore:.*not finite")
def test_a_point_that_is_left_out_takes_its_partner_along(run, rng):
    source = rng.normal(size=(8, 3))
    target = source + 1
    source[2] = np.nan
    np.savetxt("a.xyz", source)
    for count, options in (7, []), (6, ["--by-order"]):
        np.savetxt("b.xyz", target)
        results = run("register", "points", "a.xyz", "b.xyz", "--noise", "1", "--json", *options)
        assert (results["n"], results["rms"]) == (count, pytest.approx(0, abs=1e-9))
        target[6] = np.nan


def test_surfaces(run, rng):
    truth = SE3().random_point(1, rng)[0]
    source, target = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, 1500) for _ in "ab"), 0.002, truth)
    np.savetxt("a.txt", source)
    np.savetxt("b.txt", target)
    arguments = "register", "surfaces", "a.txt", "b.txt"
    assert_allclose(run(*arguments, "--json", "-o", "t.tfm", "--plot", "p.png")["transform"], truth, atol=0.01)
    assert_allclose(run(*arguments, "--json", "--init", "t.tfm", "--method", "Point")["transform"], truth, atol=0.1)
    assert imread("p.png").std() > 0.05
    assert "would overwrite" in run(*arguments, "-o", "a.txt", status=1)
    np.savetxt("b.txt", shapes.height_field(rng, 1500))
    assert "Nothing matches" in run(*arguments, status=1)


@needs("gemmi")
def test_proteins_go_by_frames(run, shared_data):
    arguments = "register", "surfaces", *(shared_data / "points" / f"d1{name}a_.pdb" for name in ("mba", "eca"))
    assert "max_distance" in run(*arguments, "--max-distance", -1, status=1)
    assert len(run(*arguments, "--max-distance", 3, "--json")["pairs"]) > 80
    Path("a.pdb.gz").write_bytes(gzip.compress(arguments[2].read_bytes()))
    results = run("register", "surfaces", "a.pdb.gz", arguments[3], "--json")
    assert len(results["pairs"]) > 100
    assert results["rms"] == pytest.approx(1.5, abs=0.5)
