import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import geodesica

TOP_LEVEL = ["learning", "metrics", "manifolds"]
FIRST_MEAN = """
import geodesica
from geodesica.manifolds import EuclideanSpace
from geodesica.metrics import Euclidean
print(geodesica.__file__, Euclidean(EuclideanSpace(1)).mean([[1], [4]])[0])
"""


def run_python(program, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-W", "error", "-c", program]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy_source(package, top):
    """The package without its links, and the folders that they stand for in `top`."""
    source, ignore = Path(geodesica.__file__).parent, shutil.ignore_patterns("__pycache__")
    for name in TOP_LEVEL:
        shutil.copytree(import_module(f"geodesica.{name}").__path__[0], top / name, ignore=ignore)

    def ignore_links(folder, names):
        return ["__pycache__", *(TOP_LEVEL if Path(folder) == source else ())]

    shutil.copytree(source, package, ignore=ignore_links, dirs_exist_ok=True)


def test_a_clone_without_symbolic_links(tmp_path):
    package = tmp_path / "src" / "geodesica"
    copy_source(package, tmp_path)
    for name in TOP_LEVEL:
        (package / name).write_text(f"../../{name}")
    (tmp_path / "tests").mkdir()
    program = """
from importlib.util import find_spec
from geodesica.learning import FrechetMean
from geodesica.metrics import Euclidean
assert not any(find_spec(name) for name in ("geodesica.tests", "geodesica.src"))
for name in FrechetMean.__module__, Euclidean.__module__, "geodesica.manifolds":
    print(find_spec(name).origin)
"""
    origins = run_python(program, PYTHONPATH=str(package.parent)).splitlines()
    assert [Path(origin).relative_to(tmp_path).parts[0] for origin in origins] == TOP_LEVEL


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the user's cache elsewhere")
@pytest.mark.parametrize("has_home", [True, False])
def test_an_install_that_cannot_be_written_to(tmp_path, has_home):
    package = tmp_path / "site" / "geodesica"
    copy_source(package, package)
    # Permissions do not stop the superuser, but a file in the place of a folder does.
    for marker in list(package.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_home else home.touch()
    printed = run_python(FIRST_MEAN, PYTHONPATH=str(package.parent), HOME=str(home), XDG_CACHE_HOME=str(home / "cache"))
    assert printed.split() == [str(package / "__init__.py"), "2.5"]
    assert any(tmp_path.rglob("*.nbc")) == has_home


def test_images_and_registrations_do_not_wait_for_scikit_learn():
    imports = "".join(f"from geodesica.{name} import *; " for name in ("io", "imaging", "registration"))
    program = imports + "import sys; print(*sys.modules)"
    assert not {"sklearn", "scipy.stats", "matplotlib", "dask"} & set(run_python(program).split())
