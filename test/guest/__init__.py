"""Runs a shell script as root under a real kernel, in a guest from test/testbed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77
UNAVAILABLE = 126


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def run(script, share, *arguments, guest="uml"):
    """Return the script's output; fail the test if it fails, or skip it if there is no guest.

    `guest` is uml or qemu, then any of the test bed's options. The script starts in the root of
    the checkout. It can write to the directory `share`, and finds the programs of $SB_BIN in
    $SHARE/bin, since a guest does not see the host's /tmp.
    """
    kind, *options = guest.split()
    programs = share / "bin"
    if not programs.exists():
        shutil.copytree(os.environ["SB_BIN"], programs, copy_function=link_or_copy)
    console = share / "console.log"
    done = subprocess.run(
        [ROOT / f"test/testbed/{kind}.sh", *options, "--share", share, script, *arguments],
        cwd=ROOT, env={**os.environ, "CONSOLE_LOG": str(console)}, stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    print(done.stdout)
    # A guest that booted has left a console, so a script's own 126 is a failure.
    if done.returncode == SKIPPED or (done.returncode == UNAVAILABLE and not console.exists()):
        pytest.skip(done.stdout.splitlines()[-1])
    if done.returncode != 0:
        if console.exists():
            print("The kernel's last words:", *console.read_text(errors="replace")
                  .splitlines()[-20:], sep="\n")
        pytest.fail(f"{Path(script).name} exited with {done.returncode}", pytrace=False)
    return done.stdout
