"""In the CLI's process, NumPy's development tools load on first use, and not with SciPy."""

import subprocess
import sys

_SCRIPT = """
import sys
from voxsieve.interfaces.cli.main import build_app

build_app("configure")(["configure", "--store", sys.argv[1]], standalone_mode=False)
assert "scipy.fft" in sys.modules and "unittest" not in sys.modules
import numpy as np
from numpy.testing import assert_equal

assert np.testing.assert_equal is assert_equal
assert "unittest" in sys.modules and np.f2py.get_include()
"""


def test_numpy_tools_load_on_first_use(tmp_path):
    subprocess.run([sys.executable, "-c", _SCRIPT, tmp_path], check=True)
