import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sources.web.conftest import serve  # noqa: F401  (a fixture)


@pytest.fixture
def python(tmp_path):
    """Runs a script and returns its output. No proxy, token, CI flag or telemetry switch of ours is set.

    With `unshare`, it runs in namespaces of its own, or the test is skipped.
    """

    def run_script(script, *arguments, env=None, unshare=()):
        prefix = ["unshare", "--map-root-user", *unshare] if unshare else []
        if prefix and (not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode):
            pytest.skip("namespaces are not available")
        inherited = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
        home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
        process = subprocess.run(
            [*prefix, sys.executable, Path(__file__).parent / script, *map(str, arguments)],
            env=inherited | home | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | (env or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_script
