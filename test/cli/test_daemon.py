"""Starting and stopping sb-daemon, and how it is confined."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import nbd
import pytest

from harness import MIB, PASSPHRASE, PATIENCE, Daemon, Volume, connect, is_sanitized, wait_for
from .support import (NAMESPACE, Server, error_of, needs_namespaces, needs_root, noise,
                      process_status)

BACKGROUND = ["sb-daemon", "--background", "--key-file", "key", "--socket", "s", "--pid-file",
              "pid", "disk.sb"]
USER = 54321


def test_background_returns_once_clients_can_connect(box, volume):
    # Capturing the output also shows that the daemon lets go of it.
    said = box.run(*BACKGROUND).stderr
    pid = box.adopt(box.dir / "pid")
    assert f"counter file:{volume.counter_file()}; rollback window: writes not yet" in said
    assert stat.S_IMODE((box.dir / "s").stat().st_mode) == 0o600
    assert os.getsid(pid) == pid == volume.report("status")["pid"]
    with connect(f"nbd+unix:///?socket={box.dir}/s") as disk:
        disk.pwrite(b"never flushed", 0)
        volume.ctl("close")
    assert not (box.dir / "s").exists() and not (box.dir / "pid").exists()
    assert volume.read(13) == b"never flushed"


def test_background_returns_the_failures_exit_code(box, volume):
    error_of(box.run(*BACKGROUND, "--key-file", "disk.sb", "--keyfile-size", "9", status=2))
    volume.counter_file().unlink()
    assert "counter set" in error_of(box.run(*BACKGROUND, status=8))
    assert sorted(os.listdir(box.dir)) == ["disk.sb", "key", "state"]


def test_a_log_file_is_kept_in_the_background(box, volume):
    box.run("sh", "-c", 'exec "$@" 2>log', "-", *BACKGROUND)
    box.adopt(box.dir / "pid")
    volume.ctl("cipher", "set", "aes-256-gcm")
    wait_for(lambda: "is now aes-256-gcm" in (box.dir / "log").read_text(), "the line")


@needs_namespaces
def test_the_background_logs_to_syslog(box, volume):
    (box.dir / "dev").mkdir()
    (box.dir / "dev/null").touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(box.dir / "dev/log"))
        syslog.settimeout(PATIENCE)
        script = 'mount --bind /dev/null dev/null && mount --rbind dev /dev && exec "$@"'
        box.run(*NAMESPACE, "sh", "-c", script, "-", *BACKGROUND)
        pid = box.adopt(box.dir / "pid")
        volume.ctl("cipher", "set", "aes-256-gcm")
        assert f"sb-daemon[{pid}]: serving disk.sb".encode() in syslog.recv(4096)
        assert b"is now aes-256-gcm" in syslog.recv(4096)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_commits_and_exits_0(volume, number):
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(b"never flushed", 0)
        daemon.process.send_signal(number)
        daemon.wait()
    assert not daemon.socket.exists() and not daemon.pid_file.exists()
    assert volume.read(13) == b"never flushed"


def test_after_sigkill_the_next_start_needs_no_clean_up(box, volume):
    daemon = volume.serve("--pid-file", "daemon0.pid")
    daemon.kill()
    assert daemon.socket.exists()
    assert "not open" in error_of(volume.ctl("status", status=4))
    box.run(*BACKGROUND, "--socket", daemon.socket, "--pid-file", daemon.pid_file)
    assert box.adopt(daemon.pid_file) == volume.report("status")["pid"]
    with daemon.connect() as disk:
        assert disk.get_size() == 64 * MIB


def test_what_is_in_the_way_is_never_removed(box, volume):
    with box.format("--size", "8M", name="other.sb").serve() as other:
        assert "in use" in volume.refuse(socket=other.socket, status=5)
        with other.connect() as disk:
            assert disk.get_size() == 8 * MIB
    (box.dir / "notes").write_text("precious")
    (box.dir / "link").symlink_to("notes")
    for name in ("notes", "link", "state", "disk.sb"):
        assert "not a socket" in volume.refuse("--socket", name, status=5)
        assert "not a PID file" in volume.refuse("--pid-file", name, status=5)
    assert (box.dir / "link").read_text() == "precious"
    assert "at most 107" in volume.refuse("--socket", "s" * 108, status=1)
    assert "cannot listen" in volume.refuse("--socket", "absent/s", status=4)


def test_a_successors_socket_is_left_alone(box, volume):
    first = volume.serve()
    first.socket.unlink()
    with box.format("--size", "8M", name="other.sb").serve(socket=first.socket):
        first.stop()
        assert first.socket.exists()


def test_a_second_open_exits_5_by_any_name(box, volume):
    os.link(volume.path, box.dir / "link")
    (box.dir / "symlink").symlink_to("disk.sb")
    with volume.serve():
        for other in (volume, Volume(box, "link"), Volume(box, "symlink"), volume.copy("copy")):
            assert "in use" in other.refuse(status=5)
            assert "in use" in other.refuse("--read-only", status=5)
            assert "in use" in other.refuse("--force", status=5)
        assert Volume(box, "copy").read(1, 0, "--read-only", "--force") == b"\0"


def test_what_is_no_volume_exits_4(box, volume):
    (box.dir / "empty").touch()
    (box.dir / "noise").write_bytes(noise(4 * MIB))
    os.mkfifo(box.dir / "fifo")
    os.truncate(volume.path, 20 * MIB)
    for name in ("absent", "empty", "noise", "state", "fifo", "disk.sb"):
        assert len(Volume(box, name).refuse(status=4).splitlines()) == 1
        error_of(Volume(box, name).ctl("verify", status=4))


def test_read_only_writes_nothing(volume):
    volume.write(b"data")
    before = volume.path.read_bytes(), volume.counter_file().read_bytes()
    with volume.serve("--read-only") as daemon, daemon.connect() as disk:
        assert disk.is_read_only() and disk.pread(4, 0) == b"data"
        disk.set_strict_mode(0)
        with pytest.raises(nbd.Error):
            disk.pwrite(b"more", 0)
        assert volume.report("status")["read_only"]
    assert (volume.path.read_bytes(), volume.counter_file().read_bytes()) == before


@needs_namespaces
def test_a_read_only_file_system_suggests_read_only(box, volume):
    script = 'mount --bind -o ro disk.sb disk.sb && exec "$@"'
    confined = [*NAMESPACE, "sh", "-c", script, "-"]
    said = volume.refuse(prefix=confined, status=4)
    assert "Read-only file system" in said and "--read-only" in said
    volume.serve("--read-only", prefix=confined).stop()
    assert "--read-only" not in Volume(box, "absent").refuse(status=4)


@pytest.mark.parametrize("bump, window, bumps", [
    ("write", "none", 5), ("flush", "writes not yet flushed", 1), (600, "the last 600 seconds", 0)])
def test_bump_modes_and_their_windows(volume, bump, window, bumps):
    with volume.serve("--bump", bump) as daemon, daemon.connect() as disk:
        before = volume.report("status")["statistics"]["bumps"]
        for number in range(5):
            disk.pwrite(b"data", number * MIB)
        disk.flush()
        status = volume.report("status")
        assert status["bump"] == bump and status["rollback_window"].startswith(window)
        assert status["statistics"]["bumps"] - before == bumps
        assert f"rollback window: {window}" in daemon.log()


def test_socket_activation_by_nbdcopy(box, volume):
    (box.dir / "image").write_bytes(noise(64 * MIB))
    daemon = ["[", "sb-daemon", "--key-file", "key", "disk.sb", "]"]
    box.run("nbdcopy", "--connections=4", "--threads=4", "--", "image", *daemon)
    box.run("nbdcopy", "--", *daemon, "out")
    box.run("cmp", "image", "out")


def test_an_activated_daemon_ends_with_the_client_that_started_it(box, volume):
    script = """if True:
        import nbd, os
        handle = nbd.NBD()
        handle.connect_systemd_socket_activation("sb-daemon -d key --pid-file pid disk.sb".split())
        assert not handle.can_multi_conn()  # or nbdcopy might start a second daemon
        handle.pwrite(b"data", 0)
        os._exit(0)"""
    box.run(sys.executable, "-c", script, env={"TMPDIR": str(box.dir)})
    assert not (box.dir / "pid").exists()
    assert volume.read(4) == b"data"


def test_socket_activation_by_a_manager(box, volume):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.dir / "s"))
        listener.listen()
        script = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{listener.fileno()}'
        process = box.start("bash", "-c", script, "-", "sb-daemon", "-d", "key", "disk.sb",
                            env={"SYSTEMD_EXEC_PID": "1"}, pass_fds=[listener.fileno()])
    for _ in range(2):
        with connect(f"nbd+unix:///?socket={box.dir}/s") as disk:
            assert disk.can_multi_conn()
    volume.ctl("close")
    assert process.wait(PATIENCE) == 0 and (box.dir / "s").exists()


@pytest.mark.parametrize("abstract", [False, True])
def test_readiness_is_notified(box, volume, abstract):
    path = str(box.dir / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + path)
        manager.settimeout(PATIENCE)
        with Daemon(volume, [], env={"NOTIFY_SOCKET": "@" * abstract + path}) as daemon:
            assert manager.recv(100).split() == [b"READY=1", b"MAINPID=%d" % daemon.pid]
            with daemon.connect() as disk:
                assert disk.get_size() == 64 * MIB
        assert manager.recv(100) == b"STOPPING=1\n"


def test_the_manager_is_asked_to_allow_for_the_fence(box, volume):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.dir / "notify"))
        volume.serve("--fence", "600", env={"NOTIFY_SOCKET": manager.getsockname()}).stop()
        assert manager.recv(100) == b"EXTEND_TIMEOUT_USEC=690000000\n"


def test_the_key_comes_from_a_credential_or_else_the_password_agent(box, volume):
    agent = box.dir / "systemd-ask-password"
    agent.write_text(f"""#!/bin/sh
        echo "$@" >>asked
        if [ "$(wc -l <asked)" = 1 ]; then echo wrong; else echo '{PASSPHRASE.decode()}'; fi""")
    agent.chmod(0o755)
    (box.dir / "empty").touch()
    env = {"CREDENTIALS_DIRECTORY": str(box.dir), "PATH": f"{box.dir}:{box.env['PATH']}"}

    def questions(credential):
        (box.dir / "asked").write_text("")
        volume.serve("--credential", credential, "--ask-password", key=False, env=env).stop()
        return (box.dir / "asked").read_text().splitlines()

    assert questions("key") == []
    assert len(questions("empty")) == 2
    assert questions("absent")[0].endswith(f"-- Passphrase for {volume.path}:")
    agent.write_text("#!/bin/sh\nexit 1")
    assert "gave no passphrase" in volume.refuse("--ask-password", key=False, env=env, status=2)


def check_confined(pid, capabilities=0):
    threads = [process_status(pid, task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    assert len(threads) > 3
    for thread in threads:
        assert (thread["Seccomp"], thread["NoNewPrivs"]) == ("2", "1"), thread["Name"]
        if not is_sanitized() or thread["Name"] != "sb-daemon":  # TSan's thread precedes main()
            assert int(thread["CapPrm"], 16) == int(thread["CapEff"], 16) == capabilities
    assert re.search(r"Max core file size +0 +0 ", Path(f"/proc/{pid}/limits").read_text())
    assert is_sanitized() or process_status(pid)["VmLck"].split()[0] != "0"


def test_every_thread_is_confined(volume):
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(noise(MIB), 0, nbd.CMD_FLAG_FUA)
        check_confined(daemon.pid)
        assert len(daemon.log().splitlines()) == 1


@needs_root
def test_everything_works_without_root(box):
    box.become(USER)
    del box.env["XDG_STATE_HOME"]
    box.env["HOME"] = str(box.dir)
    volume = box.format()
    assert volume.counter_file().parent == box.dir / ".local/state/strongbox"
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(noise(8 * MIB), 0)
        check_confined(daemon.pid)
        # The kernel gives root the entries of a process that may not be dumped or traced.
        assert os.stat(f"/proc/{daemon.pid}/mem").st_uid == 0
        volume.ctl("close")
        daemon.wait()
        assert len(daemon.log().splitlines()) == 1
    volume.ctl("verify")

    volume.path.chmod(0o400)
    assert "Permission denied; --read-only" in volume.refuse(status=2)
    assert volume.read(MIB, 0, "--read-only") == noise(MIB)


@needs_root
def test_root_keeps_access_to_another_users_files_only_when_it_needs_it(box, volume):
    box.become(USER)
    with volume.serve(prefix=[]) as daemon, daemon.connect() as disk:
        disk.pwrite(b"data", 0, nbd.CMD_FLAG_FUA)
        check_confined(daemon.pid, capabilities=1 << 1)
    assert not daemon.socket.exists()


@needs_root
def test_root_finds_a_counter_named_from_within_another_users_home(box):
    work = box.dir / "home/work"
    work.mkdir(parents=True)
    os.chown(work.parent, USER, USER)
    work.parent.chmod(0o700)
    volume = box.format("--size", "8M", "--counter", f"file:{work}/counter")
    volume.serve("--counter", "file:counter", prefix=["env", "-C", work]).stop()


@pytest.mark.parametrize("tls", [False, True])
def test_an_nbd_store_works_under_the_filter(box, tls):
    (box.dir / "psk").write_text(f"owner:{noise(32).hex()}\n")
    server = Server(box, "nbdkit", *(["--tls=require", "--tls-psk=psk"] if tls else []), "memory",
                    "64M")
    uri = f"nbds+unix://owner@/?socket={server.socket}&tls-psk-file=psk" if tls else server.uri
    volume = box.format("--counter", "none", name=uri)
    with volume.serve("--counter", "none", "--discard") as daemon, daemon.connect() as disk:
        disk.pwrite(noise(4 * MIB), 0, nbd.CMD_FLAG_FUA)
        check_confined(daemon.pid)
        volume.refuse("--counter", "none", status=5)
        assert volume.report("status")["rollback_window"].startswith("unlimited")
        volume.ctl("close")
        daemon.wait()
    assert volume.read(4 * MIB, 0, "--counter", "none") == noise(4 * MIB)


def test_a_tpm_works_under_the_filter_and_erase_frees_its_index(box):
    box.start("swtpm", "socket", "--tpm2", "--tpmstate", "dir=.", "--flags", "startup-clear",
              "--server", "type=unixio,path=tpm", "--ctrl", "type=unixio,path=tpm.ctrl", "--pid",
              "file=tpm.pid", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for((box.dir / "tpm.pid").exists, "swtpm")
    counter = f"tpm:swtpm:path={box.dir}/tpm"
    volume, other = (box.format("--size", "8M", "--counter", counter, name=name) for name in "ab")
    assert volume.report("counter", "show")["bump"] == 3600
    volume.write(b"data", 0, "--bump", "write")
    assert volume.read(4) == b"data"

    erase = ["sb-ctl", "erase", "--force"]
    assert "freed its counter" in box.run(*erase, "a", input=PASSPHRASE.decode()).stdout
    assert "freed its counter" in box.run(*erase, "b").stdout
    assert other.report("dump")["key_slots"] == []
