"""What several of these test files need."""

import fcntl
import os
import random
import re
import select
import subprocess
import termios
from pathlib import Path

import pytest

from harness import PATIENCE, overwrite, wait_for

NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]

FRESH = 3328 << 10  # what a new volume allocates: the front, and the tail's copies
OPENED = 6 << 20  # and with the ballast, which its first writable open adds

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
needs_namespaces = pytest.mark.skipif(
    subprocess.run([*NAMESPACE, "true"], capture_output=True, check=False).returncode != 0,
    reason="user namespaces are not allowed here")


def noise(length, seed=0):
    return random.Random(seed).randbytes(length)


def error_of(result):
    """The one line that a failed command prints, besides its progress if the machine is slow."""
    lines = [line for line in result.stderr.splitlines() if not re.match(r"\w+: \d+% of ", line)]
    assert len(lines) == 1, result.stderr
    return lines[0]


def process_status(pid, thread=None):
    text = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text()
    return dict(line.replace("\t", "", 1).split(":", 1) for line in text.splitlines())


def flip(path, offset):
    with open(path, "rb") as file:
        file.seek(offset)
        overwrite(path, offset, bytes([file.read(1)[0] ^ 1]))


def place_of_new_data(volume, data, offset):
    """Writes 64 flakes or more, and returns where on the store the first one went."""
    before = volume.path.read_bytes()
    volume.write(data, offset)
    after = volume.path.read_bytes()
    changed = "".join("01"[before[at:at + 4096] != after[at:at + 4096]]
                      for at in range(0, len(after), 4096))
    return changed.index("0" + "1" * (len(data) // 4096) + "0") * 4096 + 4096


class Server:
    """An NBD server of the test's own, on a socket in the box."""

    def __init__(self, box, program, *arguments):
        name = f"{program}{len(list(box.dir.glob('*.server')))}"
        self.socket, ready = box.dir / f"{name}.server", box.dir / f"{name}.ready"
        options = (["-f", "-U", self.socket, "-P", ready] if program == "nbdkit" else
                   ["--persistent", "--socket", self.socket, "--pid-file", ready])
        self.process = box.start(program, *options, *arguments)
        self.uri = f"nbd+unix:///?socket={self.socket}"
        wait_for(lambda: ready.exists() or self.process.poll() is not None, program)
        assert self.process.poll() is None


class Terminal:
    """A command with a pseudo-terminal as its controlling terminal."""

    def __init__(self, box, *command):
        self.master, self.slave = os.openpty()
        self.screen, self._seen = "", 0
        self.process = box.start(
            *command, stdin=self.slave, stdout=self.slave, stderr=self.slave,
            start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

    def _read(self, timeout):
        if not select.select([self.master], [], [], timeout)[0]:
            return False
        self.screen += os.read(self.master, 4096).decode()
        return True

    def expect(self, text):
        while (at := self.screen.find(text, self._seen)) < 0:
            assert self._read(PATIENCE), f"no {text!r} in {self.screen!r}"
        self._seen = at + len(text)

    def type(self, text):
        os.write(self.master, text.encode())

    def answer(self, question, text):
        self.expect(question)
        self.type(text + "\n")

    def echoes(self):
        return bool(termios.tcgetattr(self.master)[3] & termios.ECHO)

    def finish(self):
        status = self.process.wait(PATIENCE)
        while self._read(0.05):
            pass
        return status
