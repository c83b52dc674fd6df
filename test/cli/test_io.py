"""Real clients against the daemon."""

import concurrent.futures
import json
import os
import random
import shutil
import subprocess
import tempfile

import nbd
import pytest

from harness import CHEAP, GIB, KIB, MIB, Volume, allocated, is_sanitized, wait_for
from .support import NAMESPACE, OPENED, needs_namespaces, noise, process_status


def extents(disk, length, offset=0):
    """The (offset, length) of the data in a range."""
    data, end = [], offset + length
    while offset < end:
        entries = []
        disk.block_status(min(end - offset, GIB), offset, lambda *reply: entries.extend(reply[2]))
        for size, flags in zip(entries[::2], entries[1::2]):
            if not flags & nbd.STATE_ZERO:
                data.append((offset, size))
            offset += size
    return data


def test_nbdcopy_and_qemu_img(box, volume):
    (box.dir / "image").write_bytes(noise(20 * MIB) + bytes(30 * MIB) + noise(14 * MIB, 1))
    with volume.serve() as daemon:
        box.run("nbdcopy", "--flush", "image", daemon.uri)
        box.run("qemu-img", "compare", "-f", "raw", "-F", "raw", "image", daemon.uri)
        layout = json.loads(box.run("qemu-img", "map", "--output=json", daemon.uri).stdout)
        assert [part["length"] for part in layout if part["zero"]] == [30 * MIB]

        (box.dir / "image").write_bytes(noise(64 * MIB, 2))
        box.run("qemu-img", "convert", "-n", "-W", "-f", "raw", "-O", "raw", "image", daemon.uri)
    with volume.serve("--verify") as daemon:
        box.run("nbdcopy", daemon.uri, "out")
    box.run("cmp", "image", "out")


def test_fio_verifies_before_and_after_a_restart(box, volume):
    for phase in ([], ["--verify_only"]):
        with volume.serve() as daemon:
            box.run("fio", "--name=job", "--ioengine=nbd", f"--uri={daemon.uri}", "--rw=randwrite",
                    "--bsrange=512-128k", "--iodepth=16", "--numjobs=2", "--size=32M",
                    "--offset_increment=32M", "--verify=crc32c", "--verify_fatal=1", *phase)


class Client:
    """Random I/O in one stripe of a shared array. Neighbouring stripes share a flake."""

    def __init__(self, model, start, end, seed):
        self.model, self.start, self.end = model, start, end
        self.random = random.Random(seed)

    def pick(self):
        length = self.random.randint(1, self.random.choice([16, 4096, 65536, 2 * MIB]))
        offset = self.random.choice([self.start, self.end - length,
                                     *[self.random.randint(self.start, self.end - length)] * 8])
        return offset, length

    def step(self, disk):
        offset, length = self.pick()
        action = self.random.choices(["write", "read", "zero", "trim", "flush"], [8, 6, 1, 1, 1])[0]
        if action == "read":
            assert disk.pread(length, offset) == self.model[offset:offset + length]
        elif action == "flush":
            disk.flush()
        elif action == "write":
            self.model[offset:offset + length] = data = self.random.randbytes(length)
            disk.pwrite(data, offset)
        else:
            self.model[offset:offset + length] = bytes(length)
            getattr(disk, action)(length, offset)

    def run(self, daemon, steps):
        with daemon.connect() as disk:
            for _ in range(steps):
                self.step(disk)
            disk.flush()


def scribble(disk, model, seed):
    """Writes without a flush, and returns the values that each flake may now have."""
    chance, allowed = random.Random(seed), {}
    for _ in range(100):
        count = chance.choice([1, 3, 64])
        first = chance.randrange(len(model) // 4096 - count)
        data = chance.randbytes(count * 4096)
        disk.pwrite(data, first * 4096)
        for index in range(count):
            allowed.setdefault((first + index) * 4096, []).append(data[index * 4096:][:4096])
    return allowed


@pytest.mark.parametrize("layout, options", [
    ([], []),
    (["--cipher", "aes-256-gcm"], ["--discard", "--cache-size", "1M", "--bump", "1"]),
    (["--strategy", "mirrored", "--cipher", "chacha8,aes-256-xts"], []),
], ids=["default", "discard", "mirrored"])
def test_random_io_agrees_with_an_array_across_restarts_and_sigkill(box, layout, options):
    model = bytearray(24 * MIB)
    volume = box.format("--size", len(model), *layout)
    edges = [0, 6 * MIB + 1, 12 * MIB - 777, 18 * MIB + 2048, len(model)]
    clients = [Client(model, *edges[seed:seed + 2], seed) for seed in range(4)]
    allowed = {}

    for cycle in range(4):
        with volume.serve(*options) as daemon, daemon.connect() as disk:
            found = disk.pread(len(model), 0)
            for offset, values in allowed.items():
                if (flake := found[offset:offset + 4096]) in values:
                    model[offset:offset + 4096] = flake
            assert (found == model) is True

            with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
                list(pool.map(lambda client: client.run(daemon, 80), clients))
            allowed = scribble(disk, model, cycle) if cycle in (1, 2) else {}
            if allowed:
                daemon.kill()
    volume.ctl("verify")


def test_a_4_gib_trim(box):
    volume = box.format("--size", "5G")
    most = 4 * GIB - 1
    with volume.serve() as daemon, daemon.connect() as disk:
        for offset in (0, 2 * GIB, most - 4000):
            disk.pwrite(b"\xff" * 8192, offset)
        disk.trim(most, 1)
        assert disk.pread(3, 0) == b"\xff\0\0" and disk.pread(2, most) == b"\0\xff"
        assert extents(disk, 5 * GIB) == [(0, 4096), (4 * GIB, 8192)]
        # Trimming must not have written a tree for what was never there.
        disk.flush()
        assert allocated(volume.path) < OPENED + MIB


@pytest.fixture
def roomy():
    """A directory in memory if there is room, since a disk is slow to free scattered blocks."""
    in_memory = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 2 * GIB
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else None) as directory:
        yield directory


def test_a_sparse_tebibyte_takes_little_space_and_memory(box, roomy):
    volume = box.format("--size", "1T", name=f"{roomy}/disk.sb")
    assert allocated(volume.path) < 16 * MIB
    # Enough to touch more tree pages than 128 MiB would hold.
    offsets = random.Random(0).sample(range(0, 1024 * GIB, 4096), 24000)
    with volume.serve("--bump", "3600") as daemon, daemon.connect() as disk:
        for offset in offsets:
            disk.pwrite(offset.to_bytes(8, "little") * 512, offset)
        for offset in offsets[::20]:
            assert disk.pread(8, offset) == offset.to_bytes(8, "little")
        peak = int(process_status(daemon.pid)["VmHWM"].split()[0]) * KIB
        assert is_sanitized() or peak < 128 * MIB


@pytest.mark.parametrize("discard", [False, True])
def test_space_is_given_back_only_with_discard(volume, discard):
    with volume.serve(*["--discard"] * discard) as daemon, daemon.connect() as disk:
        disk.pwrite(noise(16 * MIB), 0, nbd.CMD_FLAG_FUA)
        disk.trim(15 * MIB, 0, nbd.CMD_FLAG_FUA)
        if discard:
            wait_for(lambda: allocated(volume.path) < OPENED + 2 * MIB, "holes")
    assert (allocated(volume.path) >= OPENED + 16 * MIB) != discard
    assert volume.read(MIB, 15 * MIB) == noise(16 * MIB)[15 * MIB:]


def small_file_system(box, kind, options):
    """Mounts one at `small`, in a namespace that the box's commands then enter."""
    (box.dir / "small").mkdir()
    holder = box.start(*NAMESPACE, "sh", "-c", f"mount -t {kind} {options} none small && echo; cat",
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline() == b"\n"
    box.prefix = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--wd",
                  "--preserve-credentials"]


@needs_namespaces
@pytest.mark.parametrize("version, room", [(1, "16M"), (2, "20M")])  # the tail takes 4 MiB
def test_a_full_file_system_gives_enospc_and_the_daemon_carries_on(box, version, room):
    small_file_system(box, "tmpfs", f"-o size={room}")
    box.run("fallocate", "--length", "10M", "small/ballast")
    volume = box.format("--format", version, "--size", "1G", name="small/disk.sb")
    data = noise(12 * MIB)

    with volume.serve() as daemon, daemon.connect() as disk:
        with pytest.raises(nbd.Error) as failure:
            for flushed in range(0, len(data), MIB):
                disk.pwrite(data[flushed:flushed + MIB], flushed, nbd.CMD_FLAG_FUA)
        assert failure.value.errno == "ENOSPC" and flushed >= 2 * MIB
        assert disk.pread(flushed, 0) == data[:flushed]
        daemon.kill()
    assert volume.read(flushed, 0, "--read-only") == data[:flushed]

    box.run("truncate", "--size", "9M", "small/ballast")
    with volume.serve() as daemon, daemon.connect() as disk:
        with pytest.raises(nbd.Error) as failure:
            disk.pwrite(data[flushed:], flushed, nbd.CMD_FLAG_FUA)
        assert failure.value.errno == "ENOSPC"
        box.run("rm", "small/ballast")
        disk.pwrite(data[flushed:], flushed, nbd.CMD_FLAG_FUA)
    assert volume.read(len(data)) == data
    volume.ctl("verify")

    box.init("--size", "1G", "--preallocate", "small/big.sb", status=4)
    assert box.run("ls", "small").stdout == "disk.sb\n"


@needs_namespaces
def test_a_file_system_without_fallocate(box):
    small_file_system(box, "ramfs", "")
    box.run("sb-init", "-d", "key", *CHEAP, "--size", "4M", "--preallocate", "small/disk.sb")
    volume = Volume(box, "small/disk.sb")
    with volume.serve("--discard") as daemon, daemon.connect() as disk:
        disk.pwrite(noise(2 * MIB), 0, nbd.CMD_FLAG_FUA)
        disk.trim(MIB, MIB, nbd.CMD_FLAG_FUA)
    assert volume.read(2 * MIB) == noise(2 * MIB)[:MIB] + bytes(MIB)
