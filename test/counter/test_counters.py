"""The programs with real counters: what docs/counters.md tells an owner to do."""

import os

import nbd
import pytest

from harness import Volume, wait_for

OLD, NEW = b"old" * 4096, b"new" * 4096


class Tpm:
    def __init__(self, box, name="tpm"):
        self.box, self.dir = box, box.dir / name
        self.dir.mkdir()
        self.tcti = f"swtpm:path={self.dir}/socket"
        self.spec = f"tpm:{self.tcti}"
        self.start()

    def start(self):
        (self.dir / "pid").unlink(missing_ok=True)
        self.process = self.box.start(
            "swtpm", "socket", "--tpm2", "--tpmstate", f"dir={self.dir}",
            "--server", f"type=unixio,path={self.dir}/socket",
            "--ctrl", f"type=unixio,path={self.dir}/socket.ctrl",
            "--log", f"file={self.dir}/log",
            "--pid", f"file={self.dir}/pid", "--flags", "not-need-init,startup-clear")
        wait_for((self.dir / "pid").exists, "swtpm")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def tool(self, *arguments):
        return self.box.run(*arguments, env={"TPM2TOOLS_TCTI": self.tcti}).stdout

    def indices(self):
        return self.tool("tpm2_getcap", "handles-nv-index").splitlines()


@pytest.fixture
def tpm(box):
    return Tpm(box)


@pytest.fixture
def anchored(box, tpm):
    volume = box.format("--size", "16M", "--counter", tpm.spec)
    volume.write(OLD)
    return volume


def test_a_tpm_catches_a_copy_and_a_rollback(anchored, tpm):
    old = anchored.copy("old.sb")
    with anchored.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(NEW, 0)
        assert tpm.spec in daemon.log() and "3600 seconds" in daemon.log()
        assert anchored.report("status")["counter"] == tpm.spec
        assert "in use" in old.refuse(status=5)

    assert "--force" in old.refuse(status=7)
    assert old.report("counter", "show", status=7)["standing"] == "ahead"
    assert anchored.read(len(NEW)) == NEW


def test_a_confined_daemon_bumps_through_a_restart_of_the_tpm(anchored, tpm):
    with anchored.serve("--bump", "write") as daemon, daemon.connect() as disk:
        old = anchored.copy("old.sb")
        tpm.kill()
        tpm.start()
        disk.pwrite(NEW, 0)
        daemon.kill()
    old.refuse(status=7)
    assert anchored.read(len(NEW)) == NEW


def test_a_tpm_that_goes_away_stops_writes_and_raises_no_alarm(anchored, tpm):
    with anchored.serve("--bump", "write") as daemon, daemon.connect() as disk:
        tpm.kill()
        with pytest.raises(nbd.Error):
            disk.pwrite(NEW, len(OLD))
        assert disk.pread(len(OLD), 0) == OLD
        daemon.stop(status=8)

    assert len(anchored.refuse(status=8).splitlines()) == 1
    tpm.start()
    assert anchored.read(len(OLD)) == OLD


def test_a_cleared_tpm_is_exit_8_until_counter_set(anchored, tpm):
    tpm.tool("tpm2_clear")
    message = anchored.refuse("--force", status=8)
    assert "cleared" in message and "counter set" in message
    anchored.ctl("counter", "set", "--counter", tpm.spec)
    assert anchored.read(len(OLD)) == OLD


def test_a_volume_moves_between_two_tpms(box, anchored, tpm):
    other = Tpm(box, "other")
    before = anchored.copy("before.sb")
    anchored.ctl("counter", "set", "--counter", other.spec)
    assert "retired" in before.refuse(status=7)
    anchored.ctl("counter", "set", "--counter", tpm.spec)
    assert len(tpm.indices()) == 1
    other.kill()
    assert anchored.read(len(OLD)) == OLD


def test_erase_frees_the_index(box, anchored, tpm):
    second = box.format("--size", "16M", "--counter", tpm.spec, name="second.sb")
    assert len(tpm.indices()) == 2
    anchored.ctl("erase", "--force")
    assert len(tpm.indices()) == 1
    second.write(NEW)


def test_back_up_test_and_restore(box, volume):
    volume.write(OLD)
    backup = volume.copy("backup.sb")
    volume.write(NEW)

    with volume.serve():
        backup.ctl("verify", "--force")
        assert backup.read(len(OLD), 0, "--read-only", "--force") == OLD

    restored = backup.copy(volume.path.name)
    restored.refuse(status=7)
    assert restored.read(len(OLD), 0, "--force") == OLD
    restored.write(NEW)


def test_a_clone_gets_a_counter_of_its_own(volume):
    clone = volume.copy("clone.sb")
    clone.ctl("counter", "set", "--counter", "file:clone.counter", "--keep-old")
    with volume.serve(), clone.serve():
        assert clone.counter_file() != volume.counter_file()


def test_a_counter_file_travels_on_a_stick(box):
    (box.dir / "here").mkdir()
    box.format("--size", "16M", "--counter", "file:here/disk.counter").write(OLD)
    os.rename(box.dir / "here", box.dir / "there")

    volume = Volume(box, "disk.sb")
    volume.refuse(status=8)
    assert volume.read(len(OLD), 0, "--counter", "file:there/disk.counter") == OLD
    assert volume.read(len(OLD)) == OLD
    os.rename(box.dir / "there", box.dir / "here")
    volume.refuse(status=8)
    assert volume.read(len(OLD), 0, "--counter", "file:here/disk.counter") == OLD
