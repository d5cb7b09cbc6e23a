import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geodesica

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


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the user's cache elsewhere")
@pytest.mark.parametrize("has_home", [True, False])
def test_an_install_that_cannot_be_written_to(tmp_path, has_home):
    package = tmp_path / "site" / "geodesica"
    shutil.copytree(Path(geodesica.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop the superuser, but a file in the place of a folder does.
    (package / "_kernels" / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_home else home.touch()
    printed = run_python(FIRST_MEAN, PYTHONPATH=str(package.parent), HOME=str(home), XDG_CACHE_HOME=str(home / "cache"))
    assert printed.split() == [str(package / "__init__.py"), "2.5"]
    assert any(tmp_path.rglob("*.nbc")) == has_home


def test_images_and_registrations_do_not_wait_for_scikit_learn():
    program = "import sys, geodesica.io, geodesica.imaging, geodesica.registration; print(*sys.modules)"
    assert not {"sklearn", "scipy.stats", "matplotlib", "dask"} & set(run_python(program).split())
