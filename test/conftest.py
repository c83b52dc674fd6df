"""Fixtures for the tests that run the programs. See harness.py."""

import tempfile

import pytest

pytest.register_assert_rewrite("harness")


@pytest.fixture
def box():
    """Not under tmp_path, which is too long for a socket and closed to other users."""
    from harness import Box

    with tempfile.TemporaryDirectory(prefix="sb-") as directory:
        box = Box(directory)
        yield box
        box.close()


@pytest.fixture
def volume(box):
    """A new, closed volume of 64 MiB."""
    return box.format()
