"""Sanitizers enlarge stack frames, so the search for leftover keys needs the plain build."""

import os
import subprocess
from pathlib import Path

import pytest


def test_no_key_stays_on_the_stack():
    program = Path(os.environ["SB_BIN"]) / "test-crypto-threads"
    if not program.exists():
        pytest.skip("test-crypto-threads was not built")
    done = subprocess.run([program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    if "SKIPPED" in done.stdout:
        pytest.skip("this build is sanitized, or not optimized")
    assert "OK ] no_key_stays_on_the_stack" in done.stdout
