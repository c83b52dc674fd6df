"""Every script in this directory is a test, run in a guest of its own.

A script starts with `. test/guest/lib.sh`, and passes by exiting 0. It runs under User-Mode Linux,
unless it has a line such as `# guest: qemu --emmc` or `# guest: uml --mem 256 --timeout 600`.
With several such lines, it runs once in each guest.
"""

import re
from pathlib import Path

import pytest

import guest

SCRIPTS = sorted(path for path in Path(__file__).parent.glob("*.sh") if path.name != "lib.sh")


def runs():
    for script in SCRIPTS:
        kinds = re.findall(r"^# guest: (.+)$", script.read_text(), re.MULTILINE) or ["uml"]
        for kind in kinds:
            words = re.findall(r"\w+", kind) if len(kinds) > 1 else []
            yield pytest.param(script, kind, id="-".join([script.stem, *words]))


@pytest.mark.guest
@pytest.mark.parametrize("script, kind", list(runs()))
def test_script(script, kind, tmp_path):
    guest.run(script, tmp_path, guest=kind)
