import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from optional import skip_without

from geodesica._kernels.runtime import patience
from geodesica.cli import main

# The workers inherit this. Otherwise each one's idle BLAS threads spin on the core that the other needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# Results must not depend on what an earlier run has compiled. test_first_calls.py tries the stand-ins.
patience.seconds, os.environ["GEODESICA_COMPILE"] = 0.0, "1"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(20040615)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the data sets in ../shared/data are not distributed with the repository")
    return SHARED_DATA


@pytest.fixture(scope="session")
def brain_tensors():
    """The tensors that DIPY fits to the brain patch in its package, with the near-singular ones that it clips."""
    skip_without("dipy")
    from dipy.core.gradients import gradient_table
    from dipy.data import get_fnames
    from dipy.io.gradients import read_bvals_bvecs
    from dipy.io.image import load_nifti_data
    from dipy.reconst.dti import TensorModel

    image, bvals, bvecs = get_fnames(name="small_64D")
    bvals, bvecs = read_bvals_bvecs(bvals, bvecs)
    return TensorModel(gradient_table(bvals, bvecs=bvecs)).fit(load_nifti_data(image)).quadratic_form.reshape(-1, 3, 3)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command line in an empty folder. It gives the output, parsed if JSON, or with a `status` the message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("geodesica.cli._note_compiling", lambda: None)  # it depends on what ran before

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["geodesica", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        output = capsys.readouterr()
        assert exit.value.code == status, output.err
        if status:
            assert not output.out
            return output.err
        return json.loads(output.out) if "--json" in arguments else output.out

    return run


@pytest.fixture(params=["kernels", "formulas", *filter(None, [os.environ.get("TEST_DEVICE")])])
def device(request, monkeypatch):
    """Where tensors go. "formulas" treats the CPU as if it were a GPU, and TEST_DEVICE=cuda adds a real one."""
    skip_without("torch")
    if request.param == "formulas":
        monkeypatch.setattr("geodesica._formulas.autograd.KERNEL_DEVICES", set())
    return "cpu" if request.param in ("kernels", "formulas") else request.param


@pytest.fixture
def no_differences(monkeypatch):
    """A formula that fails would otherwise be covered up by the route for NumPy code."""
    skip_without("torch")
    for name in ("calls.linearised_by_differences", "calls.linearised_squared_dist", "mean._by_differences"):
        monkeypatch.setattr(f"geodesica.metrics.core.tensors.{name}", lambda *_: pytest.fail("ran in NumPy"))
