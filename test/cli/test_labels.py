"""What a header of format 2 says besides passphrases: label, sector size, other kinds of key."""

import hashlib
import json
import struct

import pytest

import reader.volume
from cli.support import error_of
from harness import CHEAP, overwrite


@pytest.mark.parametrize("typed, label", [
    ("photos", "photos"), (" my photos\r\n", "my photos"), ("é" * 32, "é" * 32),
    ('"%s\\\n\x1b[2J', '"%s\\\n\x1b[2J')])
def test_a_label_stays_text(box, typed, label):
    volume = box.format("--size", "1M", "--label", typed)
    with volume.serve():
        for verb in ("dump", "status"):
            report = volume.report(verb)
            assert (report["format"], report["label"], report["sector_size"]) == (2, label, 4096)
            shown = label.replace("\n", "\\x0a").replace("\x1b", "\\x1b")
            assert f" {shown}\n" in volume.ctl(verb).stdout


def test_the_daemon_takes_the_sector_size_from_the_header(box):
    volume = box.format("--size", "1M", "--sector-size", "512")
    for options, size in ([], 512), (["--sector-size", "4096"], 4096):
        with volume.serve(*options):
            assert volume.report("status")["sector_size"] == size


def test_format_1_is_still_made(box):
    made = json.loads(box.init("--size", "1M", "--format", "1", "--json", "disk.sb").stdout)
    assert (made["format"], made["label"], made["sector_size"]) == (1, None, 4096)
    reader.volume.Volume(box.dir / "disk.sb", box.key.read_bytes(), made["counter"]).audit()


@pytest.mark.parametrize("options, cause", [
    (["--label", "é" * 33], "at most 64 bytes, and that one has 66"),
    (["--format", "1", "--label", "a"], "format 1 has no room"),
    (["--format", "1", "--sector-size", "512"], "format 1 has no room"),
    (["--format", "3"], "from 1 to 2")])
def test_what_no_header_can_hold_is_refused(box, options, cause):
    assert cause in error_of(box.init("--size", "1M", *options, "disk.sb", status=1))
    assert not (box.dir / "disk.sb").exists()


def test_a_slot_of_another_kind_is_kept_listed_and_skipped(box):
    volume = box.format("--size", "1M", "--key-slot", "5", "--format", "1")
    master = reader.volume.Volume(volume.path, box.key.read_bytes(), None).master
    volume.ctl("upgrade")
    header = bytearray(volume.path.read_bytes()[:4096])
    sealed = struct.pack("<II", 7, 3) + b"s" * 104 + bytes(112) + b"t" * 112
    header[448:448 + len(sealed)] = sealed
    header[4032:4064] = hashlib.blake2b(b"header".ljust(16, b"\0") + header[:4032], key=master,
                                        digest_size=32).digest()
    header[4064:] = hashlib.blake2b(header[:4064], digest_size=32).digest()
    for copy in volume.report("dump")["headers"]:
        overwrite(volume.path, copy["offset"], header)

    assert "last key" in error_of(volume.ctl("key", "remove", status=1))
    assert "no passphrase" in error_of(volume.ctl("verify", "--key-slot", "0", status=2))
    assert "slot 3" in volume.ctl("key", "add", "--new-key-file", box.key, *CHEAP).stdout
    volume.write(b"data")
    assert sealed in volume.path.read_bytes()[:4096]
    assert [(slot["slot"], slot.get("kind")) for slot in volume.report("key", "list")["key_slots"]
            ] == [(0, 7), (3, None), (5, None)]
    assert "of kind 7" in volume.ctl("dump").stdout

    assert "part of slot 0" in error_of(volume.ctl("key", "remove", "--key-slot", "1", status=1))
    volume.ctl("key", "remove", "--key-slot", "0")
    assert volume.path.read_bytes()[448:448 + len(sealed)] == bytes(len(sealed))
