"""Bytes written to the store per client byte, replaying file systems' traces."""

import gzip
import os
from pathlib import Path

import nbd

from . import plots, servers
from .common import (MIB, ROOT, Options, Sample, choose, distinct, markdown, median, progress,
                     scratch)

TRACES = ROOT / "test" / "traces"
NAMES = [f"{fs}-{load}" for fs in ("f2fs", "ext4") for load in ("fresh", "aged", "fsync")]
DEVICE_BYTES = 512 * MIB


def replay(name: str, uri: str) -> int:
    """Sends a trace, one request at a time, and returns the bytes written."""
    client = nbd.NBD()
    client.connect_uri(uri)
    data, written = os.urandom(MIB), 0
    with gzip.open(TRACES / f"{name}.trace.gz", "rt") as trace:
        for line in trace:
            verb, first, count, flag = line.split()
            offset, length = int(first), int(count)
            flags = nbd.CMD_FLAG_FUA if flag == "fua" else 0
            if verb == "write":
                client.pwrite(data[:length], offset, flags)
                written += length
            elif verb == "read":
                client.pread(length, offset)
            elif verb == "trim":
                client.trim(length, offset, flags)
            else:
                client.flush()
    client.flush()
    client.shutdown()
    return written


def measure_one(options: Options, name: str) -> Sample:
    with scratch(options.memory_dir) as directory, \
            servers.strongbox(options, directory, DEVICE_BYTES, touched=False) as server:
        written = replay(name, server.uri())
        counts = server.statistics()
    return {"trace": name, "written": written, "ratio": counts["store_written_bytes"] / written,
            **counts}


def measure(options: Options) -> list[Sample]:
    samples = []
    for name in choose(options.jobs, NAMES) * options.rounds:
        progress(name)
        samples.append(measure_one(options, name))
    return samples


def table(samples: list[Sample]) -> str:
    return markdown(
        ["trace", "client's MiB", "store bytes per client byte", "commits", "adoptions"],
        ([name, f"{median(samples, 'written', trace=name) / MIB:.0f}",
          f"{median(samples, 'ratio', trace=name):.3f}",
          *(f"{median(samples, field, trace=name):.0f}" for field in ("commits", "adoptions"))]
         for name in distinct(samples, "trace")))


def plot(samples: list[Sample], path: Path) -> None:
    names = distinct(samples, "trace")
    plots.bars(path, "bytes written to the store per client byte", names,
               {"strongbox": [median(samples, "ratio", trace=name) for name in names]}, line=1)
