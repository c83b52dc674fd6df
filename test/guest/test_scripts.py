"""Every script in this directory is a test, run in a guest of its own.

A script starts with `. test/guest/lib.sh`, and passes by exiting 0. It runs under User-Mode Linux,
unless it has a line such as `# guest: qemu --emmc` or `# guest: uml --mem 256 --timeout 600`.
"""

import re
from pathlib import Path

import pytest

import guest

SCRIPTS = sorted(path for path in Path(__file__).parent.glob("*.sh") if path.name != "lib.sh")


@pytest.mark.guest
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script(script, tmp_path):
    wanted = re.search(r"^# guest: (.+)$", script.read_text(), re.MULTILINE)
    guest.run(script, tmp_path, guest=wanted[1] if wanted else "uml")
