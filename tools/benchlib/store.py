"""What StrongBox asks of the store under a large sparse volume: counts, not timings."""

import os
import random
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import nbd

from . import servers
from .common import (GIB, KIB, Options, Sample, choose, distinct, markdown, median, progress,
                     scratch)

SIZE, BLOCK, HOT_BLOCKS = 100 * GIB, 4 * KIB, 64
DURABLE_WRITES, SCATTERED_WRITES, PARKED_WRITES = 4_000, 100_000, 3_000


def scattered(size: int, count: int) -> list[int]:
    return random.Random(0).sample(range(size // BLOCK), min(count, size // BLOCK))


def write(server: servers.Server, blocks: Iterable[int], flush_each: bool = False) -> None:
    client, data = nbd.NBD(), os.urandom(BLOCK)
    client.connect_uri(server.uri())
    for block in blocks:
        client.pwrite(data, block * BLOCK)
        if flush_each:
            client.flush()
    client.flush()
    client.shutdown()


def overwrite_cost(options: Options, directory: Path, size: int, blocks: Sequence[int],
                   flush_each: bool) -> float:
    """Store bytes for each write, to blocks that hold data already."""
    with servers.strongbox(options, directory, size, touched=False) as server:
        write(server, sorted(set(blocks)))
        before: int = server.statistics()["store_written_bytes"]
        write(server, blocks, flush_each)
        after: int = server.statistics()["store_written_bytes"]
    return (after - before) / len(blocks)


def hot(options: Options, directory: Path, size: int) -> Sample:
    first = size // BLOCK // 2
    blocks = random.Random(0).choices(range(first, first + HOT_BLOCKS), k=DURABLE_WRITES)
    return {"hot_kib": overwrite_cost(options, directory, size, blocks, True) / KIB}


def durable(options: Options, directory: Path, size: int) -> Sample:
    blocks = scattered(size, DURABLE_WRITES)
    return {"durable_kib": overwrite_cost(options, directory, size, blocks, True) / KIB}


def overwrite(options: Options, directory: Path, size: int) -> Sample:
    blocks = scattered(size, SCATTERED_WRITES)
    return {"amplification": overwrite_cost(options, directory, size, blocks, False) / BLOCK}


def clean_open(options: Options, directory: Path, size: int) -> Sample:
    """The store counts the reads itself, so those before the volume is unlocked are among them."""
    with servers.strongbox(options, directory, size, touched=False) as server:
        for _ in range(2):
            write(server, scattered(size, PARKED_WRITES))
    log, inner = directory / "requests", directory / "nbdkit"
    inner.mkdir()
    command = ["nbdkit", "--foreground", "--unix", inner / "socket", "--filter=log",
               "file", server.store, f"logfile={log}"]
    with servers.serving(inner, command, {}) as pid, \
            servers.daemon(options, directory, servers.Server(inner, pid).uri()):
        return {"open_reads": len(re.findall(r" Read id=", log.read_text()))}


JOBS: dict[str, Callable[[Options, Path, int], Sample]] = {
    "hot": hot, "durable": durable, "overwrite": overwrite, "open": clean_open}
FIGURES = {  # a title, and how many decimals
    "hot_kib": ("KiB for a 4 KiB overwrite and flush, within a hot 256 KiB", 1),
    "durable_kib": ("the same, scattered", 1),
    "amplification": (f"bytes per byte of {SCATTERED_WRITES:,} scattered 4 KiB overwrites", 2),
    "open_reads": (f"reads to open it, closed after {PARKED_WRITES:,} scattered overwrites", 0),
}


def measure(options: Options) -> list[Sample]:
    samples = []
    for job in choose(options.jobs, JOBS) * options.rounds:
        progress(job)
        with scratch(options.memory_dir) as directory:
            samples += [{"figure": figure, "value": round(value, 4)} for figure, value in
                        JOBS[job](options, directory, options.size or SIZE).items()]
    return samples


def table(samples: list[Sample]) -> str:
    return markdown(["asked of the store", "median"], (
        [title, f"{median(samples, 'value', figure=figure):.{digits}f}"]
        for figure, (title, digits) in FIGURES.items() if figure in distinct(samples, "figure")))
