"""The programs on a file whose file system has no fallocate, with no need to mount one."""

import nbd
import pytest

from harness import MIB, Volume, allocated

DATA = bytes(range(256)) * (MIB // 256)


def without_fallocate(log):
    """A command prefix. With -D, the command keeps the process ID that the harness knows."""
    return ["env", "ASAN_OPTIONS=detect_leaks=0",  # the leak checker needs ptrace for itself
            "strace", "-D", "-f", "-qq", "-o", log, "-e", "trace=fallocate",
            "-e", "inject=fallocate:error=EOPNOTSUPP"]


@pytest.mark.parametrize("preallocate", [False, True])
def test_a_volume_lives_without_fallocate(box, preallocate):
    box.init("--size", "4M", *["--preallocate"] * preallocate, "disk.sb",
             prefix=without_fallocate("init.log"))
    volume = Volume(box, "disk.sb")
    assert ("INJECTED" in (box.dir / "init.log").read_text()) == preallocate
    assert (allocated(volume.path) >= volume.path.stat().st_size) == preallocate

    with (volume.serve("--discard", prefix=without_fallocate("daemon.log")) as daemon,
          daemon.connect() as disk):
        disk.pwrite(2 * DATA, 0, nbd.CMD_FLAG_FUA)
        disk.trim(MIB, MIB, nbd.CMD_FLAG_FUA)
        disk.pwrite(DATA, 2 * MIB, nbd.CMD_FLAG_FUA)
    assert "INJECTED" in (box.dir / "daemon.log").read_text()
    assert volume.read(3 * MIB, 0, "--verify") == DATA + bytes(MIB) + DATA
