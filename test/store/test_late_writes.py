"""The writes of a killed daemon that are still on their way to an NBD server."""

import contextlib
import os
import signal
import socket
import threading

import nbd
import pytest

from harness import KIB, MIB, PATIENCE, Daemon, Volume, wait_for


class Relay:
    """Passes TCP connections on to a server. It can keep back what one of them sends."""

    def __init__(self, server):
        self.server = server
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
        self.uri = f"nbd://127.0.0.1:{self.listener.getsockname()[1]}"
        self.links = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.links.append(Link(self.listener.accept()[0], self.server))


class Link:
    def __init__(self, client, server):
        self.client, self.server = client, socket.socket(socket.AF_UNIX)
        self.server.connect(server)
        self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reading = threading.Event()
        self.reading.set()
        self.kept = None  # a bytearray while it keeps requests back
        self.was_reset = False
        self.requests = threading.Thread(target=self._pass_requests, daemon=True)
        self.requests.start()
        self.replies = threading.Thread(target=self._pass_replies, daemon=True)
        self.replies.start()

    def deliver(self):
        """Passes on what was kept back, and waits until the server has dealt with it."""
        if self.kept:
            self.server.sendall(self.kept)
            self.kept.clear()
            self.server.shutdown(socket.SHUT_WR)
            self.replies.join(PATIENCE)

    def _pass_requests(self):
        try:
            while data := self.client.recv(4 * KIB):
                if self.kept is None:
                    self.server.sendall(data)
                else:
                    self.kept += data
                self.reading.wait()
        except ConnectionError:
            self.was_reset = True
        if self.kept is None:
            self.server.shutdown(socket.SHUT_WR)

    def _pass_replies(self):
        with contextlib.suppress(OSError):
            while data := self.server.recv(MIB):
                with contextlib.suppress(OSError):
                    self.client.sendall(data)
        with contextlib.suppress(OSError):
            self.client.shutdown(socket.SHUT_WR)


@pytest.fixture
def relay(box, request):
    box.format("--size", "16M")
    box.start("nbdkit", "-f", "-U", "store.sock", "-P", "store.pid",
              *getattr(request, "param", []), "file", "disk.sb")
    wait_for((box.dir / "store.pid").exists, "nbdkit")
    made = Relay(str(box.dir / "store.sock"))
    yield made
    made.listener.shutdown(socket.SHUT_RDWR)
    made.listener.close()


def send_write(disk, data, offset):
    disk.aio_pwrite(nbd.Buffer.from_bytearray(bytearray(data)), offset)
    while disk.aio_get_direction() & nbd.AIO_DIRECTION_WRITE:
        disk.poll(-1)


def test_what_a_killed_daemon_has_not_sent_is_discarded(box, relay):
    daemon = Volume(box, relay.uri).serve()
    link = relay.links[-1]
    with daemon.connect() as disk:
        link.kept = bytearray()
        link.reading.clear()
        send_write(disk, os.urandom(MIB), 0)
        wait_for(lambda: len(link.kept) + len(link.client.recv(MIB, socket.MSG_PEEK)) > 8 * KIB)
        daemon.kill()
    link.reading.set()
    link.requests.join(PATIENCE)
    assert link.was_reset and len(link.kept) <= 64 * KIB


def test_late_writes_land_before_the_next_daemon_writes(box, relay):
    volume = Volume(box, relay.uri)
    first = volume.serve()
    link = relay.links[-1]
    with first.connect() as disk:
        disk.pwrite(b"first", MIB, nbd.CMD_FLAG_FUA)
        link.kept = bytearray()
        send_write(disk, os.urandom(48 * KIB), 0)
        wait_for(lambda: len(link.kept) > 48 * KIB, "the write to reach the relay")
        first.kill()

    # The old writes land once the daemon waits for them, or else after its flush.
    data = os.urandom(48 * KIB)
    with Daemon(volume, ["--fence", "4"]) as second:
        wait_for(lambda: second.is_ready() or "waiting 4 s" in second.log(), "sb-daemon")
        if not second.is_ready():
            link.deliver()
        with second.wait_until_ready().connect() as disk:
            disk.pwrite(data, 0, nbd.CMD_FLAG_FUA)
            link.deliver()
    with volume.serve("--verify") as third, third.connect() as disk:
        assert disk.pread(len(data), 0) == data and "waiting" not in third.log()


def test_the_wait_is_30_s_on_tcp_and_can_be_asked_about_and_ended(box, relay):
    volume = Volume(box, relay.uri)
    volume.serve("--fence", "0").kill()
    with Daemon(volume, []) as daemon:
        wait_for(lambda: "waiting 30 s" in daemon.log(), "the wait")
        assert "still opening" in volume.ctl("status", status=4).stderr
        daemon.stop(status=-signal.SIGTERM)


@pytest.mark.parametrize("relay", [["--filter=limit"]], indirect=True)
def test_a_server_for_one_client_keeps_the_next_daemon_out(box, relay):
    volume = Volume(box, relay.uri)
    first = volume.serve()
    link = relay.links[-1]
    link.kept = bytearray()
    first.kill()
    assert "cannot connect" in volume.refuse("--fence", "0", status=4)
    link.server.shutdown(socket.SHUT_WR)
    wait_for(lambda: volume.ctl("dump", status=None).returncode == 0, "the server to be free")
