"""Write amplification is a count, not a timing, so it can be held to its bounds."""

import os
from pathlib import Path

import pytest

from benchlib import traces
from benchlib.common import Options


@pytest.mark.parametrize("name, limit", [
    ("f2fs-fresh", 1.05), ("f2fs-aged", 1.35), ("ext4-aged", 1.25), ("f2fs-fsync", 1.5)])
def test_store_bytes_per_client_byte(name, limit):
    sample = traces.measure_one(Options(bin=Path(os.environ["SB_BIN"])), name)
    assert sample["client_written_bytes"] == sample["written"]
    assert 1 <= sample["ratio"] <= limit
