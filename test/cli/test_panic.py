"""After a panic, the keys are neither in the daemon's memory nor on the store."""

import re

import nbd
import pytest

from harness import is_sanitized
from reader import records
from reader.volume import Volume, kdf

MIRRORED = ("--size", "8M", "--strategy", "mirrored", "--cipher", "chacha8,aes-256-gcm,chacha20")
DATA = bytes(range(256)) * 1024


def pieces_of_keys(volume):
    """Every eight bytes of the doomed mirrors' keys, plain and wrapped."""
    reader = Volume(volume.path, volume.box.key.read_bytes())
    wrap_key = kdf(reader.master, "wrap", reader.header.uuid)
    keys = []
    for region in reader.commit.regions[:-1]:
        keys += [region.wrapped_key,
                 records.unwrap(wrap_key, region.wrapped_key, bytes([region.number]))]
    reader.file.close()
    return {key[at:at + 8] for key in keys for at in range(0, len(key), 8)}


def in_memory(pid, pieces):
    found = set()
    try:
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            for start, end in re.findall(r"^(\w+)-(\w+) rw", maps.read(), re.MULTILINE):
                memory.seek(int(start, 16))
                content = memory.read(int(end, 16) - int(start, 16))
                found |= {piece for piece in pieces if piece in content}
    except PermissionError:
        pytest.skip("reading the daemon's memory needs CAP_SYS_PTRACE")
    return found


def on_store(volume, pieces):
    content = volume.path.read_bytes()
    return {piece for piece in pieces if piece in content}


@pytest.mark.parametrize("store_fails", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_a_panic_leaves_no_piece_of_a_key(box, version, store_fails):
    if is_sanitized():
        pytest.skip("a sanitizer's shadow memory is too large to scan")
    volume = box.format("--format", version, *MIRRORED)
    pieces = pieces_of_keys(volume)
    with volume.serve("--verify") as daemon, daemon.connect() as disk:
        disk.pwrite(DATA, 0)
        disk.flush()
        assert disk.pread(len(DATA), 0) == DATA
        volume.report("status")
        assert in_memory(daemon.pid, pieces) == pieces
        assert on_store(volume, pieces)
        if store_fails:
            # Past its first 2 MiB, the store can no longer be written.
            box.run("prlimit", "--pid", str(daemon.pid), "--fsize=2097152:")
            disk.zero(4096, len(DATA) - 4096)
            with pytest.raises(nbd.Error):
                disk.flush()
        if store_fails and version == 2:
            assert "may still be on the store" in volume.ctl("panic", status=4).stderr
            assert not in_memory(daemon.pid, pieces)
            assert on_store(volume, pieces)  # in the tail
            box.run("prlimit", "--pid", str(daemon.pid), "--fsize=unlimited:")

        volume.ctl("panic")
        assert not in_memory(daemon.pid, pieces)
        assert not on_store(volume, pieces)
        daemon.kill()
    # The delta of the flush that failed is in the front's copy of the log.
    expected = DATA[:-4096] + bytes(4096) if store_fails and version == 2 else DATA
    assert volume.read(len(DATA), 0, "--verify") == expected


@pytest.mark.parametrize("version", [1, 2])
def test_a_panic_needs_no_counter_and_raises_no_alarm(box, version):
    volume = box.format("--format", version, *MIRRORED)
    volume.write(DATA)
    pieces = pieces_of_keys(volume)
    counter = volume.counter_file()
    counter.rename(box.dir / "away")
    for _ in range(2):
        assert "Destroyed" in volume.ctl("panic").stdout
        assert not on_store(volume, pieces)
    (box.dir / "away").rename(counter)
    assert Volume(volume.path, box.key.read_bytes()).commit.regions[0].destroyed
    assert volume.read(len(DATA), 0, "--verify") == DATA
