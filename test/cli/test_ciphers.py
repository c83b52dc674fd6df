"""Listing and switching ciphers, and the three strategies."""

import json
import subprocess

import nbd
import pytest

from harness import MIB, PATIENCE, allocated, wait_for
from .support import Server, Terminal, error_of, noise

DATA = noise(8 * MIB)
MIRRORED = ["--size", "32M", "--strategy", "mirrored", "--cipher", "chacha8,aes-256-gcm,chacha20"]


def data_by_cipher(volume, verb="status"):
    return volume.report(verb)["regions"][0]["data"]


def test_cipher_list(box):
    listed = json.loads(box.run("sb-ctl", "cipher", "list", "--json").stdout)["ciphers"]
    ciphers = {cipher["name"]: cipher for cipher in listed}
    assert len(ciphers) == 16
    assert all(c["seal_bytes_per_second"] > 0 and c["open_bytes_per_second"] > 0 for c in listed)
    assert (ciphers["chacha8"]["rounds"], ciphers["chacha20"]["key_bits"]) == (0.4, 256)
    assert ciphers["freestyle-fast"]["randomized"] and ciphers["freestyle-fast"]["expanded"]

    rows = [line.split() for line in box.run("sb-ctl", "cipher", "list").stdout.splitlines()[1:17]]
    assert {row[0]: row[-1] == "trusted" for row in rows} == {
        name: cipher["trusted"] for name, cipher in ciphers.items()}


def test_one_volume_holds_every_cipher_at_once(box):
    volume = box.format("--size", "64M", "--allow-cipher", "freestyle")
    names = [cipher["name"] for cipher in volume.report("cipher", "list")["ciphers"]]
    with volume.serve() as daemon, daemon.connect() as disk:
        for number, name in enumerate(names):
            volume.ctl("cipher", "set", name)
            disk.pwrite(noise(8192, number), number * 2 * MIB)
    with volume.serve("--read-only") as daemon, daemon.connect() as disk:
        for number in range(len(names)):
            assert disk.pread(8192, number * 2 * MIB) == noise(8192, number)
        assert sum(data_by_cipher(volume).values()) == 8192 * len(names)
        assert len(data_by_cipher(volume)) == len(names)


def test_freestyle_needs_to_be_allowed(box, volume):
    result = volume.ctl("cipher", "set", "freestyle-fast", status=1)
    assert "--allow-cipher freestyle" in error_of(result)
    assert "research" in box.init("--size", "8M", "--cipher", "freestyle-fast", "wide.sb").stderr
    box.run("sb-ctl", "cipher", "set", "freestyle-secure", "-d", "key", "wide.sb")


@pytest.mark.parametrize("forward", [0, 2])
def test_forward_converts_what_io_touches(volume, forward):
    volume.write(DATA)
    with volume.serve("--forward", forward) as daemon, daemon.connect() as disk:
        volume.ctl("cipher", "set", "aes-256-gcm")
        assert data_by_cipher(volume) == {"chacha20": 8 * MIB}
        assert disk.pread(10, MIB) == DATA[MIB:MIB + 10]
        expected = {"chacha20": (7 - forward) * MIB, "aes-256-gcm": (1 + forward) * MIB}
        wait_for(lambda: data_by_cipher(volume) == expected, "the conversion")
        daemon.kill()
    assert volume.report("dump")["cipher"] == "aes-256-gcm"
    assert volume.read(len(DATA)) == DATA


def test_convert_open_and_closed(volume):
    volume.write(DATA)
    with volume.serve():
        volume.ctl("cipher", "set", "aes-256-xts")
        volume.ctl("cipher", "convert")
        assert data_by_cipher(volume) == {"aes-256-xts": 8 * MIB}
    volume.ctl("cipher", "set", "aes-256-gcm")
    volume.ctl("cipher", "convert")
    assert data_by_cipher(volume, "dump") == {"aes-256-gcm": 8 * MIB}
    assert volume.read(len(DATA)) == DATA


@pytest.mark.parametrize("cut", ["close", "kill", "ctrl-c"])
def test_a_slow_conversion_blocks_nothing_and_resumes(box, volume, cut):
    """The store holds up its data writes while the file `hold` exists."""
    volume.write(DATA)
    volume.ctl("cipher", "set", "aes-256-gcm")
    hold = box.dir / "hold"
    io = "dd status=none bs=1M count=$3 iflag=count_bytes,skip_bytes,fullblock"
    server = Server(
        box, "nbdkit", "eval", "thread_model=echo parallel", "flush=true",
        f"get_size=stat -c %s {volume.path}", f"pread={io} if={volume.path} skip=$4",
        f"""pwrite=if [ $3 -gt 100000 ]; then while [ -e {hold} ]; do sleep 0.02; done; fi
            {io} of={volume.path} seek=$4 oflag=seek_bytes conv=notrunc""")
    remote = type(volume)(box, server.uri)

    daemon = remote.serve()
    hold.touch()
    terminal = Terminal(box, "sb-ctl", "cipher", "convert", remote.path)
    wait_for(lambda: remote.report("status")["converting"], "the conversion")
    assert "not mirrored" in error_of(remote.ctl("panic", status=1))
    with daemon.connect() as disk:
        assert disk.pread(10, 20 * MIB) == bytes(10)

    if cut == "ctrl-c":
        terminal.type("\x03")
        terminal.finish()
        hold.unlink()
        wait_for(lambda: not remote.report("status")["converting"], "the rest")
        daemon.stop()
    elif cut == "close":
        closer = box.start("sb-ctl", "close", remote.path, stderr=subprocess.DEVNULL)
        hold.unlink()
        assert closer.wait(PATIENCE) == 0 and terminal.finish() in (0, 4)
    else:
        daemon.kill()
        assert terminal.finish() == 4
        hold.unlink()
    server.process.terminate()
    server.process.wait(PATIENCE)

    with volume.serve():
        wait_for(lambda: data_by_cipher(volume) == {"aes-256-gcm": 8 * MIB}, "the rest")
    assert volume.read(len(DATA), 0, "--verify") == DATA


def test_selective_regions_are_exports_named_by_cipher(box):
    volume = box.format("--strategy", "selective", "--cipher", "chacha8,freestyle-fast", "--size",
                        "16M,4M")
    with volume.serve() as daemon:
        listing = json.loads(box.run("nbdinfo", "--list", "--json", daemon.uri).stdout)["exports"]
        assert [(export["export-name"], export["export-size"]) for export in listing] == [
            ("chacha8", 16 * MIB), ("freestyle-fast", 4 * MIB)]
        for name in ("chacha8", "freestyle-fast"):
            with daemon.connect(name) as disk:
                disk.pwrite(name.encode(), 0)
        with daemon.connect() as before:
            volume.ctl("cipher", "set", "freestyle-fast")
            with daemon.connect() as after:
                assert (before.pread(6, 0), after.pread(6, 0)) == (b"chacha", b"freest")
        with pytest.raises(nbd.Error), daemon.connect("chacha20"):
            pass
        assert "no chacha20 region" in error_of(volume.ctl("cipher", "set", "chacha20", status=1))
        volume.ctl("cipher", "convert", status=1)
        volume.ctl("panic", status=1)
    assert volume.read(6) == b"freest"
    volume.ctl("grow", "--size", "1G", status=1)


def destroyed(volume):
    return [[region["destroyed"] for region in record["regions"]]
            for record in volume.report("dump")["records"]]


def test_panic_while_a_client_writes(box):
    volume = box.format(*MIRRORED)
    volume.write(DATA)
    assert allocated(volume.path) > 3 * len(DATA)
    with volume.serve() as daemon, daemon.connect() as disk:
        panic = box.start("sb-ctl", "panic", volume.path, stdout=subprocess.DEVNULL)
        while panic.poll() is None:
            disk.pwrite(DATA[:8192], 20 * MIB)
            assert disk.pread(MIB, 0) == DATA[:MIB]
        assert panic.returncode == 0
        assert volume.report("status")["cipher"] == "chacha20"
        wait_for(lambda: allocated(volume.path) < 2 * len(DATA), "the discard")
        volume.ctl("cipher", "set", "chacha8", status=1)
        daemon.kill()
    assert destroyed(volume) == [[True, True, False]] * 4
    assert volume.read(len(DATA), 0, "--verify") == DATA


def test_panic_on_a_closed_volume_takes_a_key(box):
    volume = box.format(*MIRRORED)
    volume.write(DATA)
    box.run("sb-ctl", "panic", "disk.sb", input="wrong\n", status=2)
    volume.ctl("panic")
    assert destroyed(volume) == [[True, True, False]] * 4
    assert allocated(volume.path) < 2 * len(DATA)
    assert volume.read(len(DATA)) == DATA


def test_an_algorithm_that_openssl_withholds_is_named(box, volume):
    (box.dir / "fips.cnf").write_text(
        "openssl_conf = start\n[start]\nalg_section = only\n[only]\n"
        "default_properties = fips=yes\n")
    fips = {"status": 4, "env": {"OPENSSL_CONF": str(box.dir / "fips.cnf")}}
    for message in (box.run("sb-ctl", "cipher", "list", **fips).stderr, volume.refuse(**fips),
                    volume.ctl("verify", **fips).stderr,
                    box.init("--force", "--size", "8M", "disk.sb", **fips).stderr):
        assert "OpenSSL does not offer ChaCha20" in message
    volume.ctl("verify")
