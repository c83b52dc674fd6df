"""By the time that sb-init and sb-ctl exit, no passphrase or key is left in their memory."""

import contextlib
import ctypes
import os
import signal

import pytest

from harness import CHEAP, PASSPHRASE, is_sanitized
from reader import records

TRACEME, CONT, DETACH, SETOPTIONS, TRACEEXIT = 0, 7, 17, 0x4200, 0x40
NEW = b"another long passphrase, also for tests"
libc = ctypes.CDLL(None)


def ptrace(request, pid=0, data=0):
    assert libc.ptrace(request, pid, None, ctypes.c_void_p(data)) == 0


def memory_at_exit(box, command, typed):
    """Runs a command that must succeed, and returns all that it could write to."""
    (box.dir / "typed").write_bytes(typed)
    with open(box.dir / "typed") as stdin:
        process = box.start(*command, stdin=stdin, preexec_fn=lambda: ptrace(TRACEME))
    os.waitpid(process.pid, 0)
    # Opened now, before the program forbids it.
    proc = f"/proc/{process.pid}"
    with open(f"{proc}/maps") as maps, open(f"{proc}/mem", "rb", 0) as mem:
        ptrace(SETOPTIONS, process.pid, TRACEEXIT)
        ptrace(CONT, process.pid)
        while (stop := os.WSTOPSIG(os.waitpid(process.pid, 0)[1])) != signal.SIGTRAP:
            ptrace(CONT, process.pid, stop)
        found = []
        for span, rights, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in span.split("-"))
            with contextlib.suppress(OSError):
                found.append(os.pread(mem.fileno(), end - start, start) if "w" in rights else b"")
    ptrace(DETACH, process.pid)
    assert process.wait() == 0
    return b"".join(found)


def master_key(path, passphrase):
    with open(path, "rb") as file:
        return records.unlock([file.read(4096)], passphrase)[1]


@pytest.mark.parametrize("memory_kib", [64, 8192], ids=["one thread", "threads"])
@pytest.mark.parametrize("command", [
    "sb-init --force --size 8M COST", "sb-init --force --size 8M -d key COST",
    "sb-ctl key add COST", "sb-ctl key change COST", "sb-ctl key remove --force",
    "sb-ctl key list --test-passphrase", "sb-ctl header restore --force --file backup",
    "sb-ctl verify", "sb-ctl repair", "sb-ctl grow --size 16M", "sb-ctl counter show",
    "sb-ctl counter set --counter file:new", "sb-ctl erase --force -d key"])
def test_nothing_secret_is_left(box, command, memory_kib):
    if is_sanitized():
        pytest.skip("sanitizers map terabytes, and enlarge stack frames")
    cost = [*CHEAP, "--pbkdf-memory", str(memory_kib)]
    volume = box.format("--size", "8M", *cost)
    volume.ctl("header", "backup", "--file", "backup")
    secrets = {"passphrase": PASSPHRASE, "new": NEW, "master": master_key(volume.path, PASSPHRASE)}

    words = [*command.replace("COST", " ".join(cost)).split(), "disk.sb"]
    memory = memory_at_exit(box, words, PASSPHRASE + b"\n" + NEW + b"\n")
    if words[0] == "sb-init":
        secrets["master"] = master_key(volume.path, PASSPHRASE)
    assert b"disk.sb" in memory
    assert not [name for name, secret in secrets.items()
                if secret[:16] in memory or secret[-16:] in memory]
