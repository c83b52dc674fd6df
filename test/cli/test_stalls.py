"""What goes on working while a log reader, a store or the daemon itself is stuck."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import subprocess

import nbd
import pytest

from harness import MIB, PATIENCE, Daemon, connect, wait_for
from .support import (NAMESPACE, Server, error_of, flip, needs_namespaces, noise,
                      place_of_new_data)
from .test_control import SET_CIPHER, dial, request

DAEMON = ["sb-daemon", "--key-file", "key", "--socket", "s", "--pid-file", "pid", "disk.sb"]
CHANGES = 400  # more lines than the queue and the reader's buffer hold


def wait_until_open(volume):
    wait_for(lambda: volume.ctl("status", status=None).returncode == 0, "sb-daemon")


def fill_the_log(volume):
    for _ in range(CHANGES):
        with dial(volume) as client:
            client.send(request(SET_CIPHER, b"chacha20"))
            assert client.recv(100)[2] == 0


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    with open(reader) as log, open(writer, "w") as stderr:
        yield log, stderr


def test_an_unread_log_holds_up_nothing(box, volume, full_pipe):
    flip(volume.path, place_of_new_data(volume, noise(MIB), 0))
    daemon = box.start(*DAEMON, stderr=full_pipe[1])
    wait_until_open(volume)
    fill_the_log(volume)
    with connect(f"nbd+unix:///?socket={box.dir}/s") as disk:
        for _ in range(500):
            with pytest.raises(nbd.Error):
                disk.pread(4096, 0)
        assert disk.pread(4096, 4096) == noise(MIB)[4096:8192]
        disk.pwrite(b"never flushed", MIB)
        assert "lines dropped" in volume.ctl("status").stdout
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0
    assert volume.read(13, MIB) == b"never flushed"


def test_every_line_is_written_or_counted(box, volume, full_pipe):
    log, stderr = full_pipe
    daemon = box.start(*DAEMON, stderr=stderr)
    stderr.close()
    wait_until_open(volume)
    fill_the_log(volume)
    dropped = volume.report("status")["dropped_log_lines"]
    written = 0
    while not (count := re.search(r"(\d+) lines were dropped", line := log.readline())):
        assert line
        written += "is now" in line
    daemon.terminate()
    written += log.read().count("is now")
    assert int(count[1]) == dropped == CHANGES - written


@needs_namespaces
def test_an_unread_syslog_holds_up_nothing(box, volume):
    (box.dir / "dev").mkdir()
    (box.dir / "dev/null").touch()
    with (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog,
          socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other):
        syslog.bind(str(box.dir / "dev/log"))
        script = 'mount --bind /dev/null dev/null && mount --rbind dev /dev && exec "$@"'
        box.run(*NAMESPACE, "sh", "-c", script, "-", *DAEMON, "--background")
        box.adopt(box.dir / "pid")
        with contextlib.suppress(BlockingIOError):
            while True:
                other.sendto(b"chatter", socket.MSG_DONTWAIT, str(box.dir / "dev/log"))
        fill_the_log(volume)
        assert volume.report("status")["dropped_log_lines"] > 0
        volume.ctl("close")


class PausableStore(Server):
    """Serves a volume's file, and answers nothing while it is paused."""

    def __init__(self, box, volume):
        self.control = str(box.dir / "pause")
        super().__init__(box, "nbdkit", "--filter=pause", "file", volume.path,
                         f"pause-control={self.control}")

    def tell(self, order):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(self.control)
            control.send(order)
            assert control.recv(1) == order.upper()

    @contextlib.contextmanager
    def paused(self):
        self.tell(b"p")
        yield
        self.tell(b"r")


@pytest.fixture
def store(box, volume):
    server = PausableStore(box, volume)
    volume.path = server.uri
    return server


def test_status_answers_while_a_close_waits_for_the_store(box, volume, store):
    with volume.serve() as daemon:
        with store.paused():
            closers = [box.start("sb-ctl", "close", volume.path)]
            wait_for(lambda: volume.report("status").get("closing"), "the close to begin")
            closers.append(box.start("sb-ctl", "close", volume.path))
            assert "closing" in volume.ctl("status").stdout
            assert "being closed" in error_of(volume.ctl("cipher", "set", "chacha20", status=5))
            with pytest.raises(subprocess.TimeoutExpired):
                closers[0].wait(11)  # longer than it would wait for a daemon that is silent
        assert [closer.wait(PATIENCE) for closer in closers] == [0, 0]
        daemon.wait()


def test_status_answers_while_every_worker_waits_for_the_store(box, volume, store):
    with volume.serve() as daemon:
        with store.paused():
            changes = [box.start("sb-ctl", "cipher", "set", "chacha20", volume.path)
                       for _ in range(18)]
            wait_for(lambda: sum(change.poll() == 5 for change in changes) == 2, "two refusals")
            assert volume.report("status")["pid"] == daemon.pid
            assert "not mirrored" in error_of(volume.ctl("panic", status=1))
            closer = box.start("sb-ctl", "close", volume.path)
            wait_for(lambda: volume.report("status")["closing"], "the close to begin")
        assert sorted(change.wait(PATIENCE) for change in changes) == [0] * 16 + [5] * 2
        assert closer.wait(PATIENCE) == 0
        daemon.wait()


def test_status_answers_while_the_open_waits_for_the_store(box, volume):
    volume.path = Server(box, "nbdkit", "--filter=delay", "file", volume.path, "wdelay=3600").uri
    with Daemon(volume, []) as daemon:
        wait_for(lambda: "still opening" in error_of(volume.ctl("status", status=4)), "a word")
        assert "still opening" in error_of(volume.ctl("close", status=4))
        assert "still opening" in error_of(volume.ctl("cipher", "set", "chacha20", status=5))
        daemon.stop(status=-signal.SIGTERM)


def test_sb_ctl_gives_up_on_a_daemon_that_is_stopped(box, volume):
    verbs = {"status": "does not answer\n", "close": "does not answer\n",
             "cipher set chacha20": "it may yet carry out the request\n"}
    with volume.serve() as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        asked = [box.start("sb-ctl", *verb.split(), volume.path, stderr=subprocess.PIPE, text=True)
                 for verb in verbs]
        for process, ending in zip(asked, verbs.values()):
            assert process.communicate(timeout=PATIENCE)[1].endswith(ending)
            assert process.returncode == 4

        # As after a monitor has asked every minute for an hour.
        with contextlib.suppress(BlockingIOError):
            while True:
                dial(volume, patience=0).close()
        assert "does not answer" in error_of(volume.ctl("status", status=4))
        daemon.process.send_signal(signal.SIGCONT)
        wait_until_open(volume)
