"""tools/layers finds each kind of fault, and nothing else."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def check(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text + "\n")
    return subprocess.run([sys.executable, ROOT / "tools/layers", tree], capture_output=True,
                          text=True)


@pytest.mark.parametrize("files, words", [
    ({"format/a.c": '\n#include "volume/volume.h"'}, "format/a.c:2: includes volume/volume.h"),
    ({"volume/tree/a.h": '#include "volume/io/change.h"'}, "volume/io is above volume/tree"),
    ({"frontend/nbd/a.c": '#include "frontend/device.h"'}, "frontend is above frontend/nbd"),
    ({"frontend/nbd/a.c": '#include "volume/volume.h"'}, "may use only base"),
    ({"store/a.c": '#include "counter/b.h"', "counter/b.h": '#include "store/a.h"'}, "a cycle"),
    ({"volume/io/a.c": '#include "volume/commit/private.h"'}, "private to volume/commit"),
    ({"volume/attic/a.c": ""}, "not among the LAYERS"),
    ({"base/a.c": '#include "../volume/volume.h"'}, "in no layer"),
    ({"store/a.c": 'f(\'"\', "use --force");'}, "only src/cmd may name --force"),
])
def test_a_fault_is_named(tmp_path, files, words):
    result = check(tmp_path, files)
    assert result.returncode == 1
    assert words in result.stdout
    assert len(result.stdout.splitlines()) == 1


def test_what_is_allowed_passes(tmp_path):
    result = check(tmp_path, {
        "volume/commit/a.c": '#include "volume/commit/private.h"\n#include "format/record.h"',
        "frontend/nbd/a.c": '#include "frontend/export.h"\n/* "--force" */ f("a", --left, "b");',
        "cmd/ctl/a.c": 'say("use --force");',
    })
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_commands_spell_every_term():
    def terms(name):
        return set(re.findall(r"SB_TERM_[A-Z_]+", (ROOT / "src" / name).read_text()))

    assert terms("base/terms.h") == terms("cmd/common/program.c") != set()
