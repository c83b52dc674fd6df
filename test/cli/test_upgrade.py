"""sb-ctl upgrade, and what goes with a tail that has moved."""

import os

import pytest

from cli.support import Server, error_of, noise
from harness import MIB, Volume, overwrite

DATA = noise(MIB)


@pytest.fixture
def old(box):
    volume = box.format("--size", "64M", "--format", "1")
    volume.write(DATA, 63 * MIB)
    return volume


def described(volume):
    dump = volume.report("dump")
    return dump["format"], dump["label"], dump["sector_size"]


def test_an_upgrade_can_be_repeated_to_change_the_label(old):
    with old.serve():
        assert "sb-ctl close" in error_of(old.ctl("upgrade", status=5))
    assert "at most 64" in error_of(old.ctl("upgrade", "--label", "x" * 65, status=1))
    assert described(old) == (1, None, 4096)

    result = old.ctl("upgrade", "--label", "one", "--sector-size", "512")
    assert "Upgraded" in result.stdout and result.stderr == ""
    assert "already" in old.ctl("upgrade").stdout
    assert described(old) == (2, "one", 512)
    old.ctl("upgrade", "--label", "two")
    assert described(old) == (2, "two", 512)
    assert old.read(MIB, 63 * MIB, "--verify") == DATA


def test_an_export_with_no_room_is_left_as_it_is(box, old):
    export = Volume(box, Server(box, "nbdkit", "file", old.path).uri)
    before = old.path.read_bytes()
    assert f"enlarge it by {4 * MIB}" in error_of(export.ctl("upgrade", status=1))
    assert old.path.read_bytes() == before
    os.truncate(old.path, len(before) + 4 * MIB)
    assert export.ctl("upgrade").stderr == ""
    assert old.read(MIB, 63 * MIB, "--verify") == DATA


@pytest.mark.parametrize("served", [False, True])
def test_a_backup_from_before_gives_only_its_key_slots(old, served):
    old.ctl("header", "backup", "--file", "backup")
    old.ctl("upgrade", "--label", "one")
    old.ctl("grow", "--size", "1G")
    restore = "header", "restore", "--force", "--file", "backup"
    if served:
        with old.serve():
            old.ctl(*restore)
    else:
        old.ctl("erase", "--force", "--counter", "none")
        old.ctl(*restore)
    assert described(old) == (2, "one", 4096)
    assert old.report("verify")["damaged_copies"] == 0
    assert old.read(MIB, 63 * MIB) == DATA


def test_a_format_knows_a_tail_and_leaves_no_keys_in_it(box, old):
    old.ctl("upgrade")
    slot = old.path.read_bytes()[448:560]
    overwrite(old.path, 0, bytes(2 * MIB))
    assert "StrongBox volume" in error_of(box.init("--size", "1M", old.path, status=5))
    box.init("--size", "1M", "--format", "1", "--force", old.path)
    assert slot not in old.path.read_bytes()
