"""Fixtures for the tests that run the programs. See harness.py."""

import signal
import tempfile

import pytest

pytest.register_assert_rewrite("harness")


def pytest_configure():
    # Under nohup or `&`, programs would inherit ignored signals. Handlers are not inherited.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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
