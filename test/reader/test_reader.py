"""The second reader and the product agree on volumes that the product has just written."""

import itertools
import random
import sys
from pathlib import Path

import pytest

import harness
from cli.support import Server
from cli.test_rekey import kill_at_barrier, rekey
from harness import GIB, KIB, MIB, PASSPHRASE, overwrite, wait_for
from reader.ciphers import Forged
from reader.records import ALIAS
from reader.volume import BLOCK, PARKED, Lost, Rollback, Volume, header_copies, record_copies

A, B = b"a" * BLOCK, b"b" * BLOCK


@pytest.fixture(params=[1, 2], ids="format{}".format)
def make(box, request):
    return lambda *options: box.format("--format", request.param, *options)


@pytest.fixture
def volume(make):
    return make("--size", "64M")


def second(volume, counter=None):
    return Volume(volume.path, PASSPHRASE, counter)


def flake_at(reader, number):
    return next(reader.flakes(range(number, number + 1)))


def damage(volume, position):
    overwrite(volume.path, position + 100, b"damage")


def flush_and_cut(volume, data):
    """Flushes A and then `data` to offset 0, and leaves things as before the second bump."""
    counter = volume.counter_file()
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(A, 0)
        disk.flush()
        base = counter.read_bytes()
        disk.pwrite(data, 0)
        disk.flush()
        daemon.kill()
    counter.write_bytes(base)


def leave_log(volume, change, deltas):
    """Flushes a change and kills the daemon; again, if a timed checkpoint emptied the log."""
    def attempt():
        with volume.serve() as daemon, daemon.connect() as disk:
            change(disk)
            disk.flush()
            daemon.kill()
        reader = second(volume)
        return len(reader.deltas) == deltas and reader
    return wait_for(attempt, "a live log")


@pytest.mark.parametrize("options", [(), ("--allow-cipher", "freestyle")], ids=["narrow", "wide"])
def test_random_io_decrypts_byte_for_byte(box, make, options):
    size, chance = 6 * MIB + 3 * BLOCK, random.Random(1)
    volume, model = make("--size", str(size), *options), bytearray(size)
    with volume.serve() as daemon, daemon.connect() as disk:
        for _ in range(300):
            length = chance.randint(1, chance.choice([BLOCK, 64 * KIB, 2 * MIB]))
            offset = chance.randrange(size - length + 1)
            if chance.random() < 0.1:
                disk.trim(length, offset)
                model[offset:offset + length] = bytes(length)
            else:
                model[offset:offset + length] = data = chance.randbytes(length)
                disk.pwrite(data, offset)
            if chance.random() < 0.1:
                disk.flush()
        disk.flush()
        daemon.kill()
    second(volume).audit()
    box.run(sys.executable, "-m", "reader", "--key-file", box.key, volume.path, "plain",
            env={"PYTHONPATH": str(Path(__file__).parents[1])})
    assert (box.dir / "plain").read_bytes() == model


def test_a_tree_that_grew_deeper(make):
    volume = make("--size", "8M")
    volume.write(A, MIB)
    assert second(volume).layout.top(8) == 0
    volume.ctl("grow", "--size", "100G")
    volume.write(B, 100 * GIB - BLOCK)
    reader = second(volume)
    assert reader.layout.top(reader.commit.nuggets) == 3
    assert dict(reader.read()) == {MIB: A, 100 * GIB - BLOCK: B}
    reader.audit()


def test_flakes_parked_in_added_spares(box):
    volume = box.format("--size", "8M")
    volume.ctl("grow", "--size", "100G")
    offsets = range(6 * MIB, 26 * MIB, 2 * BLOCK)  # more than the first spares hold
    with volume.serve() as daemon, daemon.connect() as disk:
        for data in (A, B):
            for offset in random.Random(0).sample(offsets, len(offsets)):
                disk.pwrite(data, offset)
            disk.flush()
    reader = second(volume)
    assert reader.commit.added_spares and len(reader.table()) > 256 * reader.header.spares
    assert dict(reader.read()) == dict.fromkeys(offsets, B)
    reader.audit()


def test_a_flake_in_the_reserve(box):
    volume = box.format()
    volume.write(A)
    bad = flake_at(second(volume), 0).position + BLOCK
    store = Server(box, "nbdkit", "--filter=protect", "file", volume.path,
                   f"protect={bad}-{bad + BLOCK - 1}")
    harness.Volume(box, store.uri).write(B, BLOCK)
    reader = second(volume)
    assert bad in reader.commit.remaps
    assert dict(reader.read()) == {0: A, BLOCK: B}


def test_a_rekey_that_is_killed_at_each_barrier(box):
    volume, new_key = box.format("--size", "40M"), box.dir / "new"
    volume.write(A * 2)
    volume.write(B)
    new_key.write_bytes(b"the next passphrase")

    def reads(key):
        """With a key that the product takes, and with no other."""
        if volume.ctl("key", "list", "--test-passphrase", "--key-file", key,
                      status=None).returncode == 2:
            with pytest.raises(Forged, match="passphrase"):
                Volume(volume.path, key.read_bytes())
            return None
        reader = Volume(volume.path, key.read_bytes())
        assert dict(reader.read()) == {0: B, BLOCK: A}
        reader.audit()
        return reader

    barriers = itertools.count(1)
    while not (reader := reads(new_key)):
        kill_at_barrier(volume, new_key, next(barriers))
        reads(box.key)
    assert reader.header.generation == 1 and reader.is_old(flake_at(reader, 0).flags)
    rekey(volume, new_key)
    reader = reads(new_key)
    assert not reader.is_old(flake_at(reader, 0).flags) and not reads(box.key)


def test_after_a_panic(make):
    volume = make("--size", "2M", "--strategy", "mirrored", "--cipher", "chacha8,chacha20")
    volume.write(A, BLOCK)
    volume.ctl("panic")
    reader = second(volume)
    assert [region.destroyed for region in reader.commit.regions] == [True, False]
    assert dict(reader.read()) == {BLOCK: A}
    reader.audit()


@pytest.mark.parametrize("torn", ["nothing", "flake", "leaf", "copy"])
def test_a_cut_between_record_and_bump(volume, torn):
    flush_and_cut(volume, B * 128)  # too many entries for a delta
    reader = second(volume)
    assert flake_at(reader, 0).state == PARKED and not reader.deltas
    upper, leaf = (reader.layout.copies(page.level, page.index, page.flags >> 1 & 1)[-1]
                   for page, _ in reader.walk(lambda page: True))
    if torn != "nothing":
        damage(volume, {"flake": flake_at(reader, 0).position, "leaf": leaf, "copy": upper}[torn])

    reader, expected = second(volume), B if torn == "nothing" else A
    assert len(reader.unfinished) == (torn != "nothing")
    assert next(reader.read()) == (0, expected)
    assert len(dict(reader.read())) == (128 if torn == "nothing" else 1)
    assert volume.read(BLOCK) == expected


@pytest.mark.parametrize("torn", ["nothing", "flake", "one copy", "both copies"])
def test_a_cut_between_delta_and_bump(box, torn):
    volume = box.format()
    flush_and_cut(volume, B)
    reader = second(volume)
    copies = reader.layout.log_copies(len(reader.deltas) - 1)
    for position in {"nothing": [], "flake": [flake_at(reader, 0).position],
                     "one copy": copies[:1], "both copies": copies}[torn]:
        damage(volume, position)

    reader, expected = second(volume), B if torn in ("nothing", "one copy") else A
    assert len(reader.unfinished) == (torn == "flake")
    assert dict(reader.read()) == {0: expected}
    assert volume.read(BLOCK) == expected


@pytest.mark.parametrize("options", [(), ("--allow-cipher", "freestyle")], ids=["narrow", "wide"])
def test_a_live_log_over_parked_flakes(box, options):
    volume = box.format("--size", "100G", *options)
    volume.write(A * 4)
    volume.write(B * 2)

    def change(disk):
        disk.pwrite(A, BLOCK)
        disk.pwrite(B, 99 * GIB)
        disk.flush()
        disk.trim(BLOCK, 2 * BLOCK)
        disk.pwrite(B, BLOCK)
        disk.pwrite(A, 99 * GIB)

    reader = leave_log(volume, change, 2)
    assert 0 in reader.table().values()
    assert dict(reader.read()) == {0: B, BLOCK: B, 3 * BLOCK: A, 99 * GIB: A}
    reader.audit()


def test_a_log_cut_short_is_a_rollback(box):
    volume = box.format()
    reader = leave_log(volume, lambda disk: disk.pwrite(A, 0), 1)
    for position in reader.layout.log_copies(len(reader.deltas) - 1):
        damage(volume, position)
    with pytest.raises(Rollback):
        second(volume)
    volume.refuse(status=7)


def test_a_log_outlives_a_panic_by_the_alias(box):
    volume = box.format("--size", "2M", "--strategy", "mirrored", "--cipher", "chacha8,chacha20")
    before = leave_log(volume, lambda disk: disk.pwrite(A, 0), 1)
    counter = volume.counter_file()
    away = counter.rename(box.dir / "away")  # so that it can make no commit
    volume.ctl("panic")
    away.rename(counter)
    reader = second(volume)
    assert ALIAS in reader.commit.parts and reader.deltas == before.deltas
    assert [region.destroyed for region in reader.commit.regions] == [True, False]
    assert dict(reader.read()) == {0: A}


@pytest.mark.parametrize("gone", ["front", "tail"])
def test_either_end_is_enough(box, gone):
    volume = box.format("--size", "64M", "--label", "photos", "--sector-size", "512")
    end = leave_log(volume, lambda disk: disk.pwrite(A, 0), 1).layout.end
    offset, length = {"front": (0, 2 * MIB), "tail": (end - 4 * MIB, 4 * MIB)}[gone]
    overwrite(volume.path, offset, bytes(length))
    reader = second(volume)
    assert (reader.header.label, reader.header.sector_size) == (b"photos", 512)
    assert dict(reader.read()) == {0: A}
    assert volume.read(BLOCK) == A


def test_the_finished_mark_makes_damage_an_error_and_not_a_cut(volume):
    with volume.serve("--bump", "3600") as daemon, daemon.connect() as disk:
        disk.pwrite(A, 0)
        disk.flush()
        daemon.kill()
    damage(volume, flake_at(second(volume), 0).position)
    with pytest.raises(Forged):
        dict(second(volume).read())
    volume.ctl("verify", status=6)


def test_what_a_repair_gave_up_is_lost(volume):
    for number in (0, 1, 256):
        volume.write(A, number * BLOCK)
    reader = second(volume)
    *_, (leaf, _) = reader.walk(lambda page: True)
    damage(volume, flake_at(reader, 0).position)
    damage(volume, *reader.layout.copies(0, leaf.index, leaf.flags >> 1 & 1))
    volume.ctl("repair", status=None)
    reader = second(volume)
    for part in (slice(0, 1), slice(300, 301)):
        with pytest.raises(Lost):
            dict(reader.read(part=part))
    assert dict(reader.read(part=slice(1, 256))) == {BLOCK: A}


def test_spare_copies_stand_in(volume):
    volume.write(A)
    reader = second(volume)
    upper, _ = next(reader.walk(lambda page: True))
    end = reader.layout.end
    for position in (header_copies(end)[0], record_copies(end, 0)[0], record_copies(end, 1)[0],
                     reader.layout.copies(upper.level, upper.index, upper.flags >> 1 & 1)[0]):
        damage(volume, position)
    assert dict(second(volume).read()) == {0: A}


def test_an_old_copy_and_a_wrong_key_are_refused(box, volume):
    volume.write(A)
    old = volume.copy("old.sb")
    volume.write(B)
    with pytest.raises(Rollback):
        second(old)
    assert dict(second(old, "none").read()) == {0: A}
    with pytest.raises(Forged):
        Volume(volume.path, b"another passphrase")
