"""What each switching strategy costs, over the same I/O under the same ciphers with no switching.

At a mix of 7:3, seven tenths of a disk are written and read back under the first cipher, and then
the rest under the second. The baseline does each part on a plain volume of that part's cipher.
"""

import collections
import itertools
import time
from functools import partial
from pathlib import Path

from . import fio, plots, servers
from .common import (MIB, Options, Sample, choose, distinct, markdown, median, progress, rotated,
                     scratch)
from .steal import undisturbed

FIRST, SECOND = "chacha8", "chacha20"
MIXES = {"7:3": 7, "5:5": 5, "3:7": 3}
COSTS = {  # what is reported: the strategy, its time, and the baseline's time to set it against
    "forward, write": ("forward", "write", "write"),
    "forward, read": ("forward", "read", "read"),
    "forward, first read of old data": ("forward", "old_read", "first_read"),
    "forward, that read and all its re-ciphering": ("forward", "converted", "first_read"),
    "selective, write": ("selective", "write", "write"),
    "selective, read": ("selective", "read", "read"),
    "mirrored, write": ("mirrored", "write", "write"),
    "mirrored, read": ("mirrored", "read", "read"),
}
Seconds = collections.defaultdict[str, float]


def write_and_read(spent: Seconds, server: servers.Server, size: int, offset: int = 0,
                   export: str = "") -> None:
    for field, job in (("write", "first-write"), ("read", "read")):
        spent[field] += fio.measure(server, job, size, offset=offset, export=export)["seconds"]
    spent.setdefault("first_read", spent["read"])


def one_run(options: Options, directory: Path, strategy: str, first: int, second: int) -> Seconds:
    spent: Seconds = collections.defaultdict(float)
    if strategy == "baseline":
        for cipher, size in ((FIRST, first), (SECOND, second)):
            with servers.strongbox(options, directory, size, ["--cipher", cipher]) as server:
                write_and_read(spent, server, size)
        return spent

    init = ["--strategy", strategy,
            "--cipher", FIRST if strategy == "forward" else f"{FIRST},{SECOND}"]
    sizes = f"{first},{second}" if strategy == "selective" else str(first + second)
    with servers.strongbox(options, directory, sizes, init) as server:
        if strategy == "selective":
            write_and_read(spent, server, first, export=FIRST)
            write_and_read(spent, server, second, export=SECOND)
            return spent
        write_and_read(spent, server, first)
        start = time.monotonic()
        server.control("cipher", "set", SECOND)
        spent["write"] += time.monotonic() - start
        write_and_read(spent, server, second, offset=first)
        if strategy == "forward":
            spent["old_read"] = fio.measure(server, "read", first)["seconds"]
            start = time.monotonic()
            server.control("cipher", "convert")  # whatever the reads left to the background
            spent["converted"] = spent["old_read"] + time.monotonic() - start
    return spent


def one_sample(options: Options, directory: Path, strategy: str, mix: str) -> list[Sample]:
    tenth = max((options.size or 400 * MIB) // (10 * MIB), 1) * MIB
    spent = one_run(options, directory, strategy, MIXES[mix] * tenth, (10 - MIXES[mix]) * tenth)
    return [{"strategy": strategy, "mix": mix,
             **{field: round(value, 4) for field, value in spent.items()}}]


def measure(options: Options) -> list[Sample]:
    samples: list[Sample] = []
    with scratch(options.memory_dir) as directory:
        for turn, mix in itertools.product(range(options.rounds), choose(options.jobs, MIXES)):
            progress(f"round {turn + 1} of {options.rounds}, {mix}")
            for strategy in rotated(["mirrored", "baseline", "forward", "selective"], turn):
                samples += undisturbed(
                    options, partial(one_sample, options, directory, strategy, mix))
    return samples


def overhead(samples: list[Sample], cost: str, mix: str) -> float:
    strategy, field, base = COSTS[cost]
    return (median(samples, field, strategy=strategy, mix=mix) /
            median(samples, base, strategy="baseline", mix=mix) - 1)


def table(samples: list[Sample]) -> str:
    mixes = distinct(samples, "mix")
    return markdown(["time over the baseline", *mixes],
                    ([cost, *(f"{overhead(samples, cost, mix):+.0%}" for mix in mixes)]
                     for cost in COSTS))


def plot(samples: list[Sample], path: Path) -> None:
    plots.bars(path, f"% more time than with no switching ({FIRST}, then {SECOND})", list(COSTS),
               {mix: [100 * overhead(samples, cost, mix) for cost in COSTS]
                for mix in distinct(samples, "mix")}, digits=0)
