"""What every benchmark needs: options, commands, scratch space and summaries of samples."""

import contextlib
import dataclasses
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "docs" / "results"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# One measurement: the fields that say what was measured, and the figures.
Sample = dict[str, Any]


class Failure(Exception):
    """A benchmark cannot go on; the message is for the user."""


@dataclasses.dataclass(frozen=True)
class Options:
    bin: Path
    arm_bin: Path | None = None
    memory_dir: Path = Path("/dev/shm")
    disk_dir: Path = Path("/var/tmp")
    rounds: int = 1
    tries: int = 5
    size: int = 0  # 0: the benchmark's own
    seconds: float = 1.0
    jobs: Sequence[str] = ()
    servers: Sequence[str] = ()
    init_args: Sequence[str] = ()
    daemon_args: Sequence[str] = ()


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    """Runs a command and returns its output."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              env=env, check=False)
    except FileNotFoundError:
        raise Failure(f"{words[0]} is not installed") from None
    if done.returncode:
        raise Failure(f"{' '.join(words)}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sb-bench-", dir=parent) as name:
        yield Path(name).resolve()


def choose(asked: Sequence[str], known: Iterable[str], default: Iterable[str] = ()) -> list[str]:
    """The names asked for, in the order of `known`. If none were: `default`, or else all."""
    names = list(known)
    for name in asked:
        if name not in names:
            raise Failure(f"'{name}' is not one of: {', '.join(names)}")
    return [name for name in names if name in (asked or list(default) or names)]


def rotated(names: Sequence[str], turn: int) -> list[str]:
    """Lets another go first in each round, so that none always follows the same neighbour."""
    turn %= len(names)
    return [*names[turn:], *names[:turn]]


def select(samples: Iterable[Sample], **where: object) -> list[Sample]:
    return [s for s in samples if all(s.get(field) == value for field, value in where.items())]


def distinct(samples: Iterable[Sample], field: str) -> list[Any]:
    return list(dict.fromkeys(s[field] for s in samples if field in s))


def median(samples: Iterable[Sample], field: str, **where: object) -> float:
    return float(statistics.median(s[field] for s in select(samples, **where)))


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A table whose first `labels` columns are words, and the rest figures."""
    cells = [head, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * (w - 1) + ("-" if i < labels else ":") for i, w in enumerate(widths)])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) if i < labels else cell.rjust(width)
                          for i, (cell, width) in enumerate(zip(row, widths))) + " |"
        for row in cells)
