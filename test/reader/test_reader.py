"""The second reader and the product agree on volumes that the product has just written."""

import random
import sys
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, PASSPHRASE, overwrite
from reader.ciphers import Forged
from reader.volume import BLOCK, PARKED, Lost, Rollback, Volume

A, B = b"a" * BLOCK, b"b" * BLOCK


def second(volume, counter=None):
    return Volume(volume.path, PASSPHRASE, counter)


def flake_at(reader, number):
    return next(reader.flakes(range(number, number + 1)))


def damage(volume, position):
    overwrite(volume.path, position + 100, b"damage")


@pytest.mark.parametrize("options", [(), ("--allow-cipher", "freestyle")], ids=["narrow", "wide"])
def test_random_io_decrypts_byte_for_byte(box, options):
    size, chance = 6 * MIB + 3 * BLOCK, random.Random(1)
    volume, model = box.format("--size", str(size), *options), bytearray(size)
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


def test_a_tree_that_grew_deeper(box):
    volume = box.format("--size", "8M")
    volume.write(A, MIB)
    assert second(volume).layout.top(8) == 0
    volume.ctl("grow", "--size", "100G")
    volume.write(B, 100 * GIB - BLOCK)
    reader = second(volume)
    assert reader.layout.top(reader.commit.nuggets) == 3
    assert dict(reader.read()) == {MIB: A, 100 * GIB - BLOCK: B}
    reader.audit()


def test_after_a_panic(box):
    volume = box.format("--size", "2M", "--strategy", "mirrored", "--cipher", "chacha8,chacha20")
    volume.write(A, BLOCK)
    volume.ctl("panic")
    reader = second(volume)
    assert [region.destroyed for region in reader.commit.regions] == [True, False]
    assert dict(reader.read()) == {BLOCK: A}
    reader.audit()


@pytest.mark.parametrize("torn", ["nothing", "flake", "leaf", "copy"])
def test_a_cut_between_record_and_bump(box, volume, torn):
    counter = volume.counter_file()
    with volume.serve() as daemon, daemon.connect() as disk:
        disk.pwrite(A, 0)
        disk.flush()
        base = counter.read_bytes()
        disk.pwrite(B, 0)
        disk.flush()
        daemon.kill()
    counter.write_bytes(base)

    reader = second(volume)
    assert flake_at(reader, 0).state == PARKED
    upper, leaf = (reader.layout.copies(page.level, page.index, page.flags >> 1 & 1)[-1]
                   for page, _ in reader.walk(lambda page: True))
    if torn != "nothing":
        damage(volume, {"flake": flake_at(reader, 0).position, "leaf": leaf, "copy": upper}[torn])

    reader, expected = second(volume), B if torn == "nothing" else A
    assert len(reader.unfinished) == (torn != "nothing")
    assert dict(reader.read()) == {0: expected}
    assert volume.read(BLOCK) == expected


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
    for position in (0, 64 * KIB, 128 * KIB,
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
