"""The NBD servers under test, each on a scratch file.

Servers that follow one another in a directory are formatted over the same file. Freeing and
allocating that much memory between them would disturb the timings, above all in a virtual machine.
"""

import contextlib
import ctypes
import dataclasses
import json
import os
import socket
import subprocess
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .common import MIB, Failure, Options, run

NAMES = ("strongbox", "nbdkit-luks", "qemu-luks", "nbdkit-plain")
LUKS1_HEADER = 2 * MIB


@dataclasses.dataclass
class Server:
    directory: Path
    pid: int

    @property
    def store(self) -> Path:
        return self.directory / "store"

    def uri(self, export: str = "") -> str:
        return f"nbd+unix:///{export}?socket={urllib.parse.quote(str(self.directory / 'socket'))}"

    def fio_arguments(self, export: str = "") -> list[str]:
        return ["ioengine=nbd", f"uri={self.uri(export)}"]

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, past ones included."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise Failure(f"the server has died: {(self.directory / 'log').read_text()}")
        return time.clock_gettime(clock.value)

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def drop_cache(self) -> None:
        with self.store.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def fill_cache(self) -> None:
        with self.store.open("rb") as file:
            while file.read(MIB):
                pass


@dataclasses.dataclass
class StrongBox(Server):
    bin: Path
    backing: Path | str

    def control(self, *words: str) -> str:
        return run(self.bin / "sb-ctl", *words, "--key-file", self.directory / "key", self.backing)

    def statistics(self) -> dict[str, Any]:
        return dict(json.loads(self.control("status", "--json"))["statistics"])


def make_key(directory: Path) -> Path:
    key = directory / "key"
    key.write_text(os.urandom(16).hex())
    return key


def make_store(directory: Path, size: int) -> Path:
    with (directory / "store").open("ab") as file:
        file.truncate(max(size, file.tell()))
    return directory / "store"


def touch(store: Path) -> None:
    """Rewrites a file in place, so that no server is timed while the host allocates its pages."""
    chunk = bytearray(MIB)
    with store.open("r+b", buffering=0) as file:
        for offset in range(0, store.stat().st_size, MIB):
            length = os.preadv(file.fileno(), [chunk], offset)
            os.pwrite(file.fileno(), memoryview(chunk)[:length], offset)
        os.fsync(file.fileno())


def greets(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(60)
        try:
            client.connect(str(path))
            return bool(client.recv(18))
        except (FileNotFoundError, ConnectionError):
            return False


@contextlib.contextmanager
def serving(directory: Path, command: Sequence[object], env: Mapping[str, str]) -> Iterator[int]:
    """Runs a server on directory/socket, out of reach of Ctrl-C: its clients must stop first."""
    with (directory / "log").open("w") as log:
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                   stdout=log, stderr=log, env={**os.environ, **env},
                                   start_new_session=True)
    try:
        while not greets(directory / "socket"):
            if process.poll() is not None:
                raise Failure(f"{command[0]}: {(directory / 'log').read_text().strip()}")
            time.sleep(0.005)
        yield process.pid
    finally:
        process.terminate()
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise Failure(f"{command[0]} did not stop") from None
        (directory / "socket").unlink(missing_ok=True)


@contextlib.contextmanager
def daemon(options: Options, directory: Path, backing: Path | str, arguments: Sequence[str] = (),
           env: Mapping[str, str] = {}) -> Iterator[StrongBox]:
    command = [options.bin / "sb-daemon", "--key-file", directory / "key",
               "--socket", directory / "socket", *arguments, *options.daemon_args, backing]
    with serving(directory, command, env) as pid:
        yield StrongBox(directory, pid, options.bin, backing)


def strongbox(options: Options, directory: Path, size: int | str, init: Sequence[str] = (),
              arguments: Sequence[str] = (), env: Mapping[str, str] = {},
              touched: bool = True) -> contextlib.AbstractContextManager[StrongBox]:
    """A daemon on a new volume."""
    store, counter = directory / "store", directory / "counter"
    counter.unlink(missing_ok=True)
    run(options.bin / "sb-init", "--force", "--size", size, "--key-file", make_key(directory),
        "--pbkdf-memory", 8192, "--pbkdf-force-iterations", 1,
        "--counter", f"file:{counter}", *init, *options.init_args, store)
    if touched:
        touch(store)
    return daemon(options, directory, store, arguments, env)


@contextlib.contextmanager
def peer(name: str, directory: Path, size: int, env: Mapping[str, str] = {}) -> Iterator[Server]:
    key, path = make_key(directory), directory / "socket"
    luks = name.endswith("-luks")
    store = make_store(directory, size + luks * LUKS1_HEADER)
    if luks:
        run("cryptsetup", "luksFormat", "--batch-mode", "--type=luks1", "--cipher=aes-xts-plain64",
            "--key-size=512", "--pbkdf-force-iterations=1000", "--key-file", key, store)
    touch(store)
    nbdkit = ["nbdkit", "--foreground", "--unix", path]
    commands: dict[str, list[object]] = {
        "nbdkit-plain": [*nbdkit, "file", store],
        "nbdkit-luks": [*nbdkit, "--filter=luks", "file", store, f"passphrase=+{key}"],
        "qemu-luks": ["qemu-nbd", "--persistent", "--shared=32", "--socket", path,
                      "--object", f"secret,id=key,file={key}",
                      "--image-opts", f"driver=luks,key-secret=key,file.filename={store}"],
    }
    with serving(directory, commands[name], env) as pid:
        yield Server(directory, pid)
