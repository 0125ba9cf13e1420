import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import svmcli

SCRIPT = """
import numpy as np
from svmcli.kernels.compiled import _pack_columns
panels = np.zeros((1, 1, 2))
print(_pack_columns(np.array([[3.0]]), panels), panels.sum())
"""


@pytest.mark.parametrize("has_cache_directory", [True, False])
def test_a_read_only_installation_compiles_once_if_it_can_cache(has_cache_directory, tmp_path):
    """A file in place of a directory blocks writing, even for root."""
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(svmcli.__file__).parent, tmp_path / "svmcli", ignore=ignore)
    (package / "kernels" / "__pycache__").touch()
    if not has_cache_directory:
        (tmp_path / "cache").touch()
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    for is_cached in (False, True)[: 1 + has_cache_directory]:
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT], capture_output=True, text=True, cwd=tmp_path, env=environment
        )
        assert result.stdout == "1 6.0\n", result.stderr
        assert ("Compiling" not in result.stderr) == is_cached
