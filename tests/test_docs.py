"""The examples of the manual run, its table of peers is true, and its links lead somewhere."""

import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import needs, skip_without

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
RESULTS = sorted((ROOT / "benchmarks" / "results").glob("*.md"))
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
EXAMPLES = {name: re.findall(r"```(python|sh)\n(.*?)```", text, re.S) for name, text in TEXTS.items()}


def table_rows(page, header):
    """For each row of the table whose first header this is, the code in each cell."""
    table = re.search(rf"^\| {header} \|.*?\n\n", TEXTS[page], re.S | re.M)[0]
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()[2:]]


DATA_SETS = [pattern for row in table_rows("index.md", "Files") for pattern in row[0]]
SIGNS = {"from dipy": "dipy", "import torch": "torch", "import dask": "dask", ".pdb": "gemmi"}  # of a needed package


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples(page, request, run):
    names = {"__name__": "example"}
    for language, block in EXAMPLES[page]:
        for package in (package for sign, package in SIGNS.items() if sign in block):
            skip_without(package)
        for pattern in (pattern for pattern in DATA_SETS if pattern.rstrip("*") in block):
            for path in request.getfixturevalue("shared_data").rglob(pattern):
                if not Path(path.name).exists():
                    (shutil.copytree if path.is_dir() else shutil.copyfile)(path, path.name)
        if language == "python":
            exec(compile(block, page, "exec"), names)
            continue
        for command in re.findall(r"^geodesica (.*)", block, re.M):
            words = shlex.split(command, comments=True)
            # A cluster takes seconds to start, so these are only parsed. test_cluster.py runs their like.
            assert run(*words, *(["--help"] if {"--workers", "--scheduler"} & set(words) else []))


def test_links():
    for path in [*PAGES.values(), *RESULTS]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text("utf-8")):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_each_benchmark_has_one_table():
    timed = re.findall(r'^    "([\w-]+)": [\w.]+,$', (ROOT / "benchmarks" / "run.py").read_text("utf-8"), re.M)
    recorded = "".join(path.read_text("utf-8") for path in [PAGES["benchmarks.md"], *RESULTS])
    assert sorted(timed) == sorted(re.findall(r"<!-- (?!end |headline-)(\S+) -->", recorded))


def test_pictures_are_small_and_shown_once():
    texts = [text for name, text in TEXTS.items() if name != "index.md"]  # whose gallery repeats those of the guides
    for path in (ROOT / "docs" / "images").iterdir():
        assert path.stat().st_size < 150_000, path.name
        assert sum(text.count(f"images/{path.name})") for text in texts) == 1, path.name


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", TEXTS["README.md"])) == set(PAGES) - {"README.md"}


def test_the_glossary_has_real_names():
    packages = "curves imaging io learning manifolds metrics optimize registration signals".split()  # noqa: SIM905
    known = {name for package in packages for name in import_module(f"geodesica.{package}").__all__}
    known |= {f"metric.{name}" for name in dir(import_module("geodesica.metrics").RiemannianMetric)}
    named = re.findall(r"^\|[^|]*\| \[`([\w.]+)`", TEXTS["glossary.md"], re.M)
    assert named
    assert not set(named) - known


def public_names(package, modules):
    return {name: value for module in modules.split() for name, value in vars(import_module(package + module)).items()}


@pytest.fixture(scope="module")
def libraries():
    """The names of geomstats, pyRiemann and geodesica, each with the same data."""
    from geodesica import learning, metrics
    from geodesica.manifolds import SPD

    metric, y = metrics.AffineInvariant(SPD(3)), np.arange(12) // 8
    X = metric.geodesic(np.eye(3), SPD(3).random_point(12, 0), 0.3) * 4.0 ** y[:, None, None]
    data = {"X": X, "y": y, "a": X[0], "b": X[1], "v": X[2] - X[4], "SPD": SPD}
    learners = "learning.frechet_mean learning.geometric_median learning.mdm learning.kmeans"
    learners += " learning.incremental_frechet_mean"
    geomstats = public_names("geomstats.", f"geometry.spd_matrices {learners}")
    functions = "geometry.distance geometry.geodesic geometry.mean geometry.median geometry.tangentspace"
    pyriemann = public_names("pyriemann.", f"{functions} geometry.kernel tangentspace classification clustering")
    ours = {name: getattr(module, name) for module in (learning, metrics) for name in module.__all__}
    return geomstats | data | {"space": geomstats["SPDMatrices"](3)}, pyriemann | data, ours | data | {"metric": metric}


@pytest.mark.parametrize("row", table_rows("migrating.md", "Task"), ids=lambda row: row[-1][0])
@needs("pyriemann")
def test_peers_do_the_same(row, libraries):
    *theirs, ours = [eval(code[0], names) for code, names in zip(row[1:], libraries, strict=True) if code]
    for result in theirs:
        if "labels_" in row[-1][0]:  # clusters come in any order
            assert ((result == result[0]) == (ours == ours[0])).all()
        else:  # the peers' iterations stop early
            assert_allclose(result, ours, atol=1e-2 if "fit(" in row[-1][0] else 1e-6)


@needs("pyriemann")
def test_each_estimator_of_pyriemann_has_a_row():
    from sklearn.base import BaseEstimator

    modules = (
        "artifact_detection channelselection classification clustering datasets embedding estimation preprocessing"
    )
    theirs = public_names("pyriemann.", f"{modules} regression spatialfilters tangentspace transfer")
    classes = [value for value in theirs.values() if isinstance(value, type) and issubclass(value, BaseEstimator)]
    wanted = {kind.__name__ for kind in classes if kind.__module__.startswith("pyriemann")}
    assert {"MDM"} <= wanted <= {name for row in table_rows("migrating.md", "pyRiemann") for name in row[0]}


@pytest.mark.parametrize("row", table_rows("migrating.md", "Metric"), ids=lambda row: row[0][0])
@needs("pyriemann")
def test_peers_have_the_same_metrics(row, libraries):
    (geomstats, pyriemann, ours), ((own,), (our_word,), theirs, (word,)) = libraries, row
    expected = eval(f"{own}(SPD(3)).dist(a, b)", ours)
    assert_allclose(eval(f"distance(a, b, metric={word})", pyriemann), expected)
    assert_allclose(eval(f"Distances({our_word}).fit_transform(X)[0, 1]", ours), expected)
    for name in theirs:
        space = geomstats["SPDMatrices"](3, equip=False)
        space.equip_with_metric(geomstats[name])
        assert_allclose(space.metric.dist(ours["a"], ours["b"]), expected)
