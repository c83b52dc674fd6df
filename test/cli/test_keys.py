"""Where keys come from, the key slots, header backups, and erase."""

import contextlib
import os
import signal

import pytest

from harness import CHEAP, MIB, PASSPHRASE, Volume, as_user, is_sanitized, overwrite, wait_for
from .support import Terminal, error_of, flip, needs_root, noise, process_status

TYPED = PASSPHRASE.decode()


def key_file(box, name, content=None):
    (box.dir / name).write_bytes(name.encode() if content is None else content)
    return name


def slot_of(volume, key, *options):
    """The slot that a key file opens, or None."""
    result = volume.ctl("key", "list", "--key-file", key, *options, status=None)
    assert result.returncode in (0, 2), result.stderr
    return int(result.stdout.split()[-1].rstrip(".")) if result.returncode == 0 else None


def slots(volume):
    return [slot["slot"] for slot in volume.report("dump")["key_slots"]]


def add(volume, name, *options, **more):
    return volume.ctl("key", "add", *CHEAP, "--new-key-file", key_file(volume.box, name), *options,
                      **more)


@pytest.fixture(params=["closed", "open"])
def either(request, volume):
    """A volume that is closed, or served throughout the test. Its data must survive."""
    volume.write(b"data")
    with volume.serve() if request.param == "open" else contextlib.nullcontext():
        yield volume


@pytest.mark.parametrize("key", [b"x", b"\0", b"\n", b"a\0b\nc\r\n\xff", noise(8 * MIB)], ids=len)
def test_a_key_file_is_its_exact_bytes(box, key):
    volume = box.format("--size", "8M", "--key-file", key_file(box, "k", key))
    assert slot_of(volume, "k") == 0
    box.run("sh", "-c", "cat k | sb-ctl key list --key-file - disk.sb")
    assert slot_of(volume, key_file(box, "other", key[:-1] + b"?")) is None


def test_unusable_key_files(box, volume):
    for name, complaint in [(key_file(box, "empty", b""), "is empty"),
                            (key_file(box, "big", bytes(8 * MIB + 1)), "larger than 8 MiB"),
                            ("/dev/zero", "larger than 8 MiB"), ("absent", "No such file"),
                            ("state", "Is a directory")]:
        assert complaint in error_of(volume.ctl("verify", "--key-file", name, status=1))
        assert complaint in error_of(box.init("--size", "8M", "--key-file", name, "new", status=1))


def test_key_file_offset_and_size(box, volume):
    key_file(box, "padded", b"12345" + PASSPHRASE + b"678")
    part = ["--keyfile-offset", "5", "--keyfile-size", str(len(PASSPHRASE))]
    assert slot_of(volume, "padded", *part) == 0
    volume.ctl("verify", "--key-file", "-", *part, input=f"12345{TYPED}678")
    assert "only" in error_of(volume.ctl("verify", "--keyfile-size", "1K", status=1))
    assert "after the offset" in error_of(volume.ctl("verify", "--keyfile-offset", "1K", status=1))
    volume.ctl("key", "add", *CHEAP, "--new-key-file", "padded", "--new-keyfile-offset", "1",
               "--new-keyfile-size", "3")
    assert slot_of(volume, key_file(box, "234")) == 1


@pytest.mark.parametrize("stored, given, hint", [
    (b"pw", b"pw\n", "without its final newline"),
    (b"pw", b"pw\r\n", "without its final carriage return and newline"),
    (b"pw\n", b"pw", "with a final newline added"),
    (b"pw", b"wrong\n", None),
])
def test_a_wrong_line_ending_is_pointed_out_but_never_accepted(box, stored, given, hint):
    volume = box.format("--size", "8M", "--key-file", key_file(box, "stored", stored))
    message = volume.refuse("--key-file", key_file(box, "given", given), status=2)
    assert hint in message if hint else "newline" not in message


def test_passphrases_as_lines_of_standard_input(box):
    box.run("sb-init", "--size", "8M", *CHEAP, "disk.sb", input=f"{TYPED}\nignored\n")
    volume = Volume(box, "disk.sb")
    assert slot_of(volume, "key") == 0
    box.run("sb-ctl", "key", "add", *CHEAP, "disk.sb", input=f"{TYPED}\nsecond")
    assert slot_of(volume, key_file(box, "second")) == 1
    error_of(box.run("sb-ctl", "verify", "disk.sb", input=f"wrong\n{TYPED}\n", status=2))
    assert "no passphrase" in error_of(box.run("sb-ctl", "verify", "disk.sb", status=1))


@pytest.mark.parametrize("again, status", [(TYPED, 0), ("something else", 2)])
def test_sb_init_asks_twice_without_echo(box, again, status):
    terminal = Terminal(box, "sb-init", "--size", "8M", *CHEAP, "disk.sb")
    terminal.answer("New passphrase for disk.sb: ", TYPED)
    terminal.answer("Repeat the passphrase: ", again)
    assert terminal.finish() == status
    assert TYPED not in terminal.screen and terminal.echoes()
    assert (box.dir / "disk.sb").exists() == (status == 0)


@pytest.mark.parametrize("third, status", [(TYPED, 0), ("still wrong", 2)])
def test_three_tries_at_a_terminal(box, volume, third, status):
    terminal = Terminal(box, "sb-daemon", "--background", "--socket", "s", "--pid-file", "pid",
                        "disk.sb")
    for attempt in ("wrong", "", third):
        terminal.answer("Passphrase for disk.sb: ", attempt)
    assert terminal.finish() == status
    if status == 0:
        box.adopt(box.dir / "pid")
        volume.ctl("close")


@pytest.mark.parametrize("command", [
    "sb-init --size 8M new.sb", "sb-ctl verify disk.sb", "sb-daemon --socket s disk.sb",
    "sb-daemon --background --socket s disk.sb"])
def test_ctrl_c_at_a_prompt_restores_echo(box, volume, command):
    terminal = Terminal(box, *command.split())
    terminal.expect("assphrase for")
    assert not terminal.echoes()
    terminal.type("half a pass\x03")
    assert terminal.finish() == -signal.SIGINT
    assert terminal.echoes()
    assert not (box.dir / "new.sb").exists()
    volume.ctl("verify")


def test_a_stopped_prompt_gives_echo_back_until_it_continues(box, volume):
    terminal = Terminal(box, "sb-ctl", "key", "list", "--test-passphrase", "disk.sb")
    terminal.expect("Passphrase for")
    terminal.type("\x1a")
    wait_for(lambda: process_status(terminal.process.pid)["State"].startswith("T"))
    assert terminal.echoes()
    terminal.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not terminal.echoes())
    terminal.type(TYPED + "\n")
    assert terminal.finish() == 0 and "opens slot 0" in terminal.screen


def test_too_little_memory_for_argon2_is_exit_3(box):
    if is_sanitized():
        pytest.skip("sanitizers need unlimited address space")
    volume = box.format("--size", "8M", "--pbkdf-memory", str(200 * 1024))
    result = volume.ctl("verify", prefix=["prlimit", f"--as={150 * MIB}"], status=3)
    assert "200 MiB" in error_of(result)


def test_argon2_is_tuned_within_the_limits_given(box):
    box.run("sb-init", "--size", "8M", "-d", "key", "--iter-time", "50", "--pbkdf-memory", "1024",
            "--key-slot", "7", "disk.sb")
    (slot,) = Volume(box, "disk.sb").report("key", "list")["key_slots"]
    assert (slot["slot"], slot["pbkdf"], slot["memory_kib"]) == (7, "argon2id", 1024)


def test_add_change_and_remove(box, either):
    add(either, "second")
    add(either, "third", "--key-slot", "31")
    assert "in use" in error_of(add(either, "fourth", "--key-slot", "31", status=5))
    add(either, "fourth", "--key-file", "fourth", status=2)
    assert [slot_of(either, key) for key in ("key", "second", "third")] == [0, 1, 31]
    assert slot_of(either, "second", "--key-slot", "0") is None

    sequence = either.report("dump")["headers"][0]["sequence"]
    either.ctl("key", "change", *CHEAP, "-d", "second", "--new-key-file", "fourth")
    assert [copy["sequence"] for copy in either.report("dump")["headers"]] == [sequence + 1] * 2
    assert [slot_of(either, key) for key in ("second", "fourth")] == [None, 1]

    either.ctl("key", "remove", "--key-file", "fourth")
    either.ctl("key", "remove", "--key-slot", "31")
    assert "empty" in error_of(either.ctl("key", "remove", "--key-slot", "31", status=1))
    assert slots(either) == [0]
    assert "--force" in error_of(either.ctl("key", "remove", status=1))
    either.ctl("key", "remove", "--force")
    assert slots(either) == []


def test_a_key_added_while_open_opens_the_volume_after_a_crash(volume):
    volume.write(b"data")
    daemon = volume.serve()
    add(volume, "second")
    volume.ctl("key", "remove")
    daemon.kill()
    volume.refuse(status=2)
    assert volume.read(4, 0, "--key-file", "second") == b"data"


def test_a_read_only_daemon_refuses_key_changes(volume):
    with volume.serve("--read-only"):
        assert "read-only" in error_of(add(volume, "second", status=2))
    assert slots(volume) == [0]


def test_of_two_overlapping_changes_the_later_is_refused(box, volume):
    with volume.serve():
        slow = Terminal(box, "sb-ctl", "key", "add", *CHEAP, "-d", "key", "disk.sb")
        slow.answer("New passphrase", "slow")
        add(volume, "quick")
        slow.answer("Repeat", "slow")
        assert slow.finish() == 5
    assert slots(volume) == [0, 1] and slot_of(volume, "quick") == 1


def test_32_slots_and_no_more(volume):
    for number in range(1, 32):
        add(volume, f"key{number}", "--pbkdf-memory", "64")
    assert slots(volume) == list(range(32))
    assert "all 32" in error_of(add(volume, "extra", status=1))
    volume.ctl("key", "change", *CHEAP, "--new-key-file", "extra")
    assert slot_of(volume, "extra") == 0


def test_a_removed_slot_is_wiped_in_both_copies(volume):
    def headers():
        with open(volume.path, "rb") as file:
            for copy in volume.report("dump")["headers"]:
                file.seek(copy["offset"] + 448)
                yield file.read(32 * 112)

    before = list(headers())
    add(volume, "second")
    assert all(old != new for old, new in zip(before, headers()))
    volume.ctl("key", "remove", "--key-file", "second")
    assert list(headers()) == before


def test_header_backup_and_restore(box, either):
    box.run("sb-ctl", "header", "backup", "--file", "backup", "disk.sb")
    assert (box.dir / "backup").stat().st_mode & 0o777 == 0o600
    either.ctl("header", "backup", "--file", "backup", status=5)
    either.ctl("key", "change", *CHEAP, "--new-key-file", key_file(box, "second"))

    restore = ["header", "restore", "--file", "backup"]
    assert "--force" in error_of(either.ctl(*restore, status=1))
    either.ctl(*restore, input="no\n", status=1)
    either.ctl(*restore, "--force", "--key-file", "second", status=2)
    assert slot_of(either, "key") is None
    either.ctl(*restore, input="YES\n")
    assert [slot_of(either, key) for key in ("key", "second")] == [0, None]


def test_restore_refuses_what_is_not_this_volumes_header(box, either):
    box.format("--size", "8M", name="other.sb").ctl("header", "backup", "--file", "foreign")
    either.ctl("header", "backup", "--file", "damaged")
    flip(box.dir / "damaged", 1000)
    for name, status, complaint in [("foreign", 1, "another volume"), ("damaged", 6, "damaged"),
                                    ("key", 4, "not a header"), ("other.sb", 4, "not a header")]:
        result = either.ctl("header", "restore", "--force", "--file", name, status=status)
        assert complaint in error_of(result)
    assert slot_of(either, "key") == 0


def test_restore_brings_back_destroyed_headers_with_no_rollback_alarm(volume):
    volume.ctl("header", "backup", "--file", "backup")
    volume.write(b"newer than the backup")
    offsets = [copy["offset"] for copy in volume.report("dump")["headers"]]
    for offset in offsets:
        flip(volume.path, offset + 500)
    assert "damaged" in volume.refuse(status=6)
    for offset in offsets:
        overwrite(volume.path, offset, bytes(4096))
    volume.refuse(status=4)
    volume.ctl("header", "restore", "--force", "--file", "backup")
    assert volume.read(5) == b"newer"


def test_erase_asks_first_needs_no_key_and_frees_the_counter(box, volume):
    counter = volume.counter_file()
    box.run("sb-ctl", "erase", "disk.sb", status=1)
    terminal = Terminal(box, "sb-ctl", "erase", "disk.sb")
    terminal.answer("Type YES", "y")
    assert terminal.finish() == 1
    volume.ctl("erase", "--force", "--key-file", key_file(box, "wrong"), status=2)
    assert slots(volume) == [0] and counter.exists()

    terminal = Terminal(box, "sb-ctl", "erase", "disk.sb")
    terminal.answer("Type YES", "YES")
    assert terminal.finish() == 0
    assert slots(volume) == [] and not counter.exists()
    volume.refuse(status=2)


@pytest.mark.parametrize("options", [[], ["--key-file", "key"]], ids=["no key", "a key"])
def test_erase_wipes_the_slots_of_damaged_headers(box, volume, options):
    offsets = [copy["offset"] for copy in volume.report("dump")["headers"]]
    slot = volume.path.read_bytes()[448:448 + 112]
    counter = volume.counter_file()
    for offset in offsets:
        flip(volume.path, offset + 4095)
    box.run("sb-ctl", "erase", "--force", *options, "disk.sb")
    assert slot not in volume.path.read_bytes()
    assert counter.exists() == bool(options)
    box.run("sb-ctl", "erase", "--force", *options, "key", status=4)
    assert box.key.read_bytes() == PASSPHRASE


@needs_root
@pytest.mark.parametrize("tasks", [1, 2, 3, 4])
def test_keys_made_under_a_thread_limit_work_without_it(box, tasks):
    if is_sanitized():
        pytest.skip("sanitizers need threads of their own")
    uid = 1_000_000 + os.getpid()  # The limit counts all of a user's tasks.
    box.become(uid)
    limited = [*as_user(uid), "prlimit", f"--nproc={tasks}"]
    cost = ["--pbkdf-memory", str(64 * 1024), "--pbkdf-force-iterations", "1"]
    box.init("--size", "8M", *cost, "disk.sb", prefix=limited)
    volume = Volume(box, "disk.sb")
    volume.ctl("key", "change", *cost, "--new-key-file", key_file(box, "second"), prefix=limited)
    assert slot_of(volume, "second") == 0


def test_keys_that_cannot_be_locked_draw_one_warning(box, volume):
    if is_sanitized():
        pytest.skip("sanitizers make mlock do nothing")
    assert volume.ctl("verify").stderr == ""
    limited = ["prlimit", "--memlock=0"]
    if os.geteuid() == 0:
        limited += ["setpriv", "--bounding-set=-ipc_lock"]
    for result in (volume.ctl("verify", prefix=limited), add(volume, "second", prefix=limited),
                   box.init("--size", "8M", "new.sb", prefix=limited)):
        assert "warning: cannot lock all keys" in error_of(result)
    with volume.serve(prefix=limited) as daemon:
        assert daemon.log().count("cannot lock all keys") == 1


@pytest.mark.parametrize("key, warning", [
    (b"word\n", "ends in a newline"), (b"word\r\n", "a carriage return and a newline"),
    (b"word\r", "ends in a carriage return,"), (b"word ", "a space"),
    ("caf\xe9".encode(), "beyond ASCII"), ("cafe\u0301".encode(), "beyond ASCII"),
    (b"\xef\xbb\xbfword", "byte order mark"),
    (b"two words", None), (b"\x01binary\n", None), (b"\xff\xfebinary\n", None)])
def test_a_key_file_that_is_hard_to_type_is_kept_with_a_warning(box, volume, key, warning):
    key_file(box, "odd", key)
    for result in (box.init("--size", "8M", "-d", "odd", "new.sb"),
                   volume.ctl("key", "add", *CHEAP, "--new-key-file", "odd")):
        assert warning in result.stderr if warning else result.stderr == ""
    assert slot_of(volume, "odd") == 1
    assert volume.ctl("verify", "-d", "odd").stderr == ""


@pytest.mark.parametrize("line, warning", [
    ("word\r", "carriage return"), ("caf\xe9", "beyond ASCII"), ("caf\udce9", "beyond ASCII"),
    ("wrd\x1b[Do", "control characters")])
def test_a_passphrase_that_is_hard_to_repeat_is_kept_with_a_warning(box, volume, line, warning):
    assert warning in error_of(volume.ctl("key", "change", *CHEAP, input=line + "\n"))
    assert slot_of(volume, key_file(box, "same", line.encode(errors="surrogateescape"))) == 0


def test_batch_mode_asks_once_and_verify_passphrase_twice(box):
    terminal = Terminal(box, "sb-init", "-q", "--size", "8M", *CHEAP, "disk.sb")
    terminal.answer("New passphrase", TYPED)
    assert terminal.finish() == 0
    terminal = Terminal(box, "sb-ctl", "verify", "-qy", "disk.sb")
    for again in ("a slip", TYPED):
        terminal.answer("Passphrase for", TYPED)
        terminal.answer("Repeat", again)
    assert terminal.finish() == 0 and "do not match" in terminal.screen


@pytest.mark.parametrize("answer, left", [("no", [0, 1]), (" Yes ", [1])])
def test_removing_the_only_key_seen_to_work_asks_first(box, volume, answer, left):
    add(volume, "forgotten")
    terminal = Terminal(box, "sb-ctl", "key", "remove", "disk.sb")
    terminal.answer("Passphrase for", TYPED)
    terminal.answer("Type YES", answer)
    assert terminal.finish() == len(left) - 1
    assert slots(volume) == left


def test_a_key_that_outlives_its_removal_is_pointed_out(box, either):
    for _ in range(2):
        either.ctl("key", "add", *CHEAP, "--new-key-file", "key")
    change = ["key", "change", *CHEAP, "--new-key-file", key_file(box, "second")]
    assert "also in slot 1" in error_of(either.ctl(*change))
    assert "also in slot 2" in error_of(either.ctl("key", "remove"))
    assert either.ctl("key", "remove").stderr == ""
    assert slot_of(either, "key") is None


def test_a_backup_that_does_not_read_back_is_no_backup(box, volume):
    failing = ["strace", "-o", "/dev/null", "-P", box.dir / "backup", "-e",
               "inject=pread64:error=EIO"]
    volume.ctl("header", "backup", "--file", "backup", status=4, prefix=failing,
               env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert not (box.dir / "backup").exists()


def test_a_backup_without_keys_draws_a_warning(box, volume):
    volume.ctl("erase", "--force")
    result = box.run("sb-ctl", "header", "backup", "--file", "backup", "disk.sb")
    assert "can open nothing" in error_of(result)


def test_a_missing_header_never_brings_advice_to_format(box, volume):
    dump = volume.report("dump")
    for copy in dump["headers"]:
        overwrite(volume.path, copy["offset"], bytes(4096))
    for message in (volume.refuse(status=4), error_of(volume.ctl("dump", status=4)),
                    error_of(volume.ctl("repair", status=4))):
        assert dump["uuid"] in message and "header restore" in message and "sb-init" not in message
    message = error_of(box.run("sb-ctl", "dump", key_file(box, "other", noise(2 * MIB)), status=4))
    assert "not a StrongBox volume" in message
    assert "sb-init" not in message and "restore" not in message
