"""Running the programs in $SB_BIN as a user would. conftest.py makes a `box` for each test.

    volume = box.format("--size", "64M")
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(b"data", 0)
    volume.ctl("verify")

Every command is expected to exit 0 unless `status` says otherwise; None accepts any.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import nbd

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CHEAP = ("--pbkdf-memory", "8192", "--pbkdf-force-iterations", "1")
PASSPHRASE = b"a passphrase for tests"
PATIENCE = 120  # seconds; only a failing test waits that long


def binary(name):
    return Path(os.environ["SB_BIN"]).resolve() / name


def is_sanitized():
    program = binary("sb-daemon").read_bytes()
    return b"__asan_init" in program or b"__tsan_init" in program


def wait_for(condition, what="the condition"):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


@contextlib.contextmanager
def connect(uri):
    """A libnbd handle that can also ask for base:allocation."""
    handle = nbd.NBD()
    handle.add_meta_context(nbd.CONTEXT_BASE_ALLOCATION)
    handle.connect_uri(uri)
    try:
        yield handle
    finally:
        with contextlib.suppress(nbd.Error):
            handle.shutdown()


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def allocated(path):
    return os.stat(path).st_blocks * 512


class Box:
    """A scratch directory that holds a key file, the default counters, and every process's cwd."""

    def __init__(self, directory):
        self.dir = Path(directory)
        self.key = self.dir / "key"
        self.key.write_bytes(PASSPHRASE)
        self.state = self.dir / "state"
        self.bin = binary("")
        self.env = {**os.environ, "XDG_STATE_HOME": str(self.state), "LC_ALL": "C",
                    "PATH": f"{self.bin}:{os.environ['PATH']}:/usr/sbin:/sbin"}
        self.env.pop("NOTIFY_SOCKET", None)
        self.prefix = []  # goes before every command
        self._processes, self._daemons = [], []

    def become(self, uid):
        """Root only: gives the box to an ordinary user, who then runs its commands."""
        self.bin = self.dir / "bin"
        self.bin.mkdir(exist_ok=True)
        for name in ("sb-init", "sb-daemon", "sb-ctl"):
            shutil.copy(binary(name), self.bin)
        self.env["PATH"] = f"{self.bin}:{self.env['PATH']}"
        for path in (self.dir, *self.dir.rglob("*")):
            os.chown(path, uid, uid)
        self.dir.chmod(0o755)
        self.prefix = as_user(uid)

    def _command(self, arguments, prefix):
        return [str(word) for word in (*(self.prefix if prefix is None else prefix), *arguments)]

    def run(self, *arguments, status=0, input="", env=None, prefix=None, **more):
        """Text goes in and out as UTF-8, with surrogate escapes for other bytes."""
        result = subprocess.run(
            self._command(arguments, prefix), input=input, cwd=self.dir, capture_output=True,
            env={**self.env, **(env or {})}, encoding="utf-8", errors="surrogateescape",
            timeout=PATIENCE, check=False, **more)
        assert status in (None, result.returncode), (
            f"{result.args} exited {result.returncode}, not {status}\n"
            f"{result.stdout}{result.stderr}")
        assert "Sanitizer" not in result.stderr, result.stderr
        return result

    def start(self, *arguments, env=None, prefix=None, **more):
        """Starts a process, which is killed when the test ends."""
        more.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(self._command(arguments, prefix), cwd=self.dir,
                                   env={**self.env, **(env or {})}, **more)
        self._processes.append(process)
        return process

    def init(self, *arguments, **more):
        """sb-init with the box's key, at its cheapest."""
        return self.run("sb-init", "--key-file", self.key, *CHEAP, *arguments, **more)

    def format(self, *options, name="disk.sb"):
        """Makes a volume, of 64 MiB if there are no options. `name` may be a URI."""
        volume = Volume(self, name)
        self.init(*(options or ("--size", "64M")), volume.path)
        return volume

    def adopt(self, pid_file):
        """Takes charge of a daemon that went into the background, and returns its process ID."""
        pid = int(Path(pid_file).read_text())
        self._daemons.append(os.pidfd_open(pid))
        return pid

    def close(self):
        for daemon in self._daemons:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(daemon, signal.SIGKILL)
            select.select([daemon], [], [], PATIENCE)
            os.close(daemon)
        for process in reversed(self._processes):
            process.kill()
            process.wait()


def as_user(uid):
    """A command prefix for root: no capabilities, and the usual memory-lock limit."""
    return ["prlimit", f"--memlock={8 * MIB}", "setpriv", f"--reuid={uid}", f"--regid={uid}",
            "--clear-groups", "--inh-caps=-all"]


class Volume:
    """Commands get the box's key first, so a later --key-file replaces it."""

    def __init__(self, box, name):
        self.box = box
        self.path = name if "://" in str(name) else box.dir / name

    def ctl(self, *arguments, **more):
        return self.box.run("sb-ctl", "--key-file", self.box.key, *arguments, self.path, **more)

    def report(self, *arguments, **more):
        return json.loads(self.ctl(*arguments, "--json", **more).stdout)

    def counter_file(self):
        return Path(self.report("dump")["counter"].removeprefix("file:"))

    def copy(self, name):
        self.box.run("cp", "--sparse=always", self.path, name)
        return Volume(self.box, name)

    def serve(self, *options, **more):
        """Starts a daemon, and returns once clients can connect."""
        return Daemon(self, options, **more).wait_until_ready()

    def refuse(self, *options, status, **more):
        """Runs a daemon that must fail with `status`, and returns what it said."""
        daemon = Daemon(self, options, **more)
        wait_for(lambda: daemon.process.poll() is not None or daemon.is_ready(), "sb-daemon")
        assert daemon.process.poll() == status, daemon.log()
        return daemon.log()

    def write(self, data, offset=0, *options):
        with self.serve(*options) as daemon, daemon.connect() as disk:
            disk.pwrite(data, offset)

    def read(self, length, offset=0, *options):
        with self.serve(*options) as daemon, daemon.connect() as disk:
            return disk.pread(length, offset)


class Daemon:
    """sb-daemon in the foreground. As a context, it is stopped at the end and must exit 0."""

    def __init__(self, volume, options, socket=None, key=True, **more):
        box = volume.box
        name = f"daemon{len(box._processes)}"
        self.socket = Path(socket or box.dir / f"{name}.sock")
        self.pid_file, self._log = box.dir / f"{name}.pid", box.dir / f"{name}.log"
        self.uri = self.uri_of("")
        with open(self._log, "wb") as log:
            self.process = box.start(
                "sb-daemon", *(("--key-file", box.key) if key else ()), "--socket", self.socket,
                "--pid-file", self.pid_file, *options, volume.path, stderr=log, **more)
        self.pid = self.process.pid

    def is_ready(self):
        """It has announced itself, which is the last thing that it does before it serves."""
        return self.pid_file.exists() and "sb-daemon: serving " in self.log()

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or self.is_ready(), "sb-daemon")
        assert self.process.poll() is None, f"exit {self.process.returncode}: {self.log()}"
        return self

    def uri_of(self, export):
        return f"nbd+unix:///{export}?socket={self.socket}"

    def connect(self, export=""):
        return connect(self.uri_of(export))

    def log(self):
        return self._log.read_text(errors="surrogateescape")

    def wait(self, status=0):
        assert status in (self.process.wait(PATIENCE), None), (
            f"exit {self.process.returncode}: {self.log()}")
        assert "Sanitizer" not in self.log(), self.log()

    def stop(self, status=0):
        self.process.terminate()
        self.wait(status)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.log())
            self.kill()
        elif self.process.returncode is None:
            self.stop()
