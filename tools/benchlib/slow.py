"""StrongBox on a store that takes 5 ms over every request, as a hard disk or a network does."""

import contextlib
import dataclasses
import datetime
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import nbd

from . import fio, plots, servers
from .common import (KIB, MIB, Options, Sample, choose, distinct, markdown, median, progress, run,
                     scratch)

DELAY, DEPTH, SIZE = "5ms", 32, 256 * MIB
BLOCK = 4 * KIB


@dataclasses.dataclass
class Rig:
    """A full volume, whose file nbdkit serves slowly."""
    options: Options
    directory: Path
    size: int

    def fill(self) -> None:
        with servers.strongbox(self.options, self.directory, self.size) as server:
            fio.measure(server, "first-write", self.size)

    @contextlib.contextmanager
    def store(self, log: Path | None = None) -> Iterator[servers.Server]:
        directory = self.directory / "nbdkit"
        directory.mkdir(exist_ok=True)
        command = ["nbdkit", "--foreground", "--unix", directory / "socket", "--threads", 4 * DEPTH,
                   *(["--filter=log"] if log else []), "--filter=delay",
                   "file", self.directory / "store", *([f"logfile={log}"] if log else []),
                   *(f"delay-{verb}={DELAY}" for verb in ("read", "write", "zero", "trim"))]
        with servers.serving(directory, command, {}) as pid:
            yield servers.Server(directory, pid)

    @contextlib.contextmanager
    def volume(self, daemon: Sequence[str] = ()) -> Iterator[servers.StrongBox]:
        self.fill()
        with self.store() as store, \
                servers.daemon(self.options, self.directory, store.uri(), daemon) as server:
            yield server

    def overwrite(self, server: servers.Server) -> tuple[float, float]:
        """Overwrites a second once the spares are full, and the longest wait of a reader."""
        common = [f"size={self.size}", f"bs={BLOCK}"]
        writer = ["rw=randwrite", f"iodepth={DEPTH}", "end_fsync=1"]
        fio.run_jobs(server, [*common, "name=warm-up", *writer, f"io_size={self.size // 16}"])
        writes, reads = fio.run_jobs(server, [
            *common, "time_based", f"runtime={round(self.options.seconds * 10_000)}ms",
            "name=writer", *writer, "randseed=1", "name=reader", "rw=randread", "randseed=2"])
        return writes["iops"], reads["lat_ns"]["max"] / 1e9


def overwrite(rig: Rig) -> Sample:
    with rig.volume() as server:
        ours, wait = rig.overwrite(server)
        memory = server.peak_memory()
    with rig.store() as store:
        bare, bare_wait = rig.overwrite(store)
    return {"overwrites": ours, "bare_overwrites": bare, "share": 100 * ours / bare,
            "longest_read": wait, "bare_longest_read": bare_wait, "peak_mib": memory / MIB}


def reads_in_flight(log: str) -> tuple[float, int]:
    """The mean from the first read to the last, and the most, by nbdkit's log filter."""
    events = [(datetime.datetime.fromisoformat(when).timestamp(), -1 if ending else 1)
              for when, ending in re.findall(r"^(\S+ \S+) connection=\d+ (\.\.\.)?Read id=", log,
                                             re.MULTILINE)]
    area, level, most = 0.0, 0, 0
    for (when, step), (until, _) in zip(events, events[1:]):
        level += step
        area, most = area + level * (until - when), max(most, level)
    return area / (events[-1][0] - events[0][0]), most


def verify(rig: Rig) -> Sample:
    rig.fill()
    log = rig.directory / "requests"
    with rig.store(log) as store:
        start = time.monotonic()
        run(rig.options.bin / "sb-ctl", "verify", "--key-file", rig.directory / "key", store.uri())
        seconds = time.monotonic() - start
    mean, most = reads_in_flight(log.read_text())
    return {"verify_speed": rig.size / 1e6 / seconds, "mean_in_flight": mean,
            "most_in_flight": most}


def timed_flush(rig: Rig, daemon: Sequence[str]) -> float:
    """After scattered overwrites, too few to start settling."""
    with rig.volume(daemon) as server:
        client, data = nbd.NBD(), nbd.Buffer.from_bytearray(bytearray(os.urandom(BLOCK)))
        client.connect_uri(server.uri())
        blocks = rig.size // BLOCK
        for cookie in [client.aio_pwrite(data, block * BLOCK)
                       for block in random.Random(0).sample(range(blocks), blocks // 32)]:
            while not client.aio_command_completed(cookie):
                client.poll(-1)
        start = time.monotonic()
        client.flush()
        seconds = time.monotonic() - start
        client.shutdown()
    return seconds


def discard(rig: Rig) -> Sample:
    return {"flush": timed_flush(rig, []), "discarding_flush": timed_flush(rig, ["--discard"])}


def convert(rig: Rig) -> Sample:
    with rig.volume() as server:
        seconds = 10 * rig.options.seconds
        usual = fio.measure(server, "random-read", rig.size, seconds / 5)
        server.control("cipher", "set", "chacha12")
        before = server.statistics()["store_written_bytes"]
        reads = fio.measure(server, "random-read", rig.size, seconds)
        written = server.statistics()["store_written_bytes"] - before
        return {"written_per_read": written / reads["bytes"],
                "converting_share": 100 * reads["bytes_per_second"] / usual["bytes_per_second"],
                "converting_peak_mib": server.peak_memory() / MIB}


JOBS: dict[str, Callable[[Rig], Sample]] = {
    "overwrite": overwrite, "verify": verify, "discard": discard, "convert": convert}
FIGURES = {  # a title, and how many decimals
    "bare_overwrites": (f"random overwrites a second at depth {DEPTH}, bare store", 0),
    "overwrites": ("the same through StrongBox", 0),
    "share": ("as a share of the bare store's, %", 1),
    "bare_longest_read": ("another client's longest read meanwhile, bare store, s", 3),
    "longest_read": ("the same through StrongBox, s", 3),
    "peak_mib": ("peak memory meanwhile, MiB", 0),
    "verify_speed": ("`verify`, MB/s", 0),
    "mean_in_flight": ("its reads in flight, mean", 1),
    "most_in_flight": ("its reads in flight, most", 0),
    "flush": ("a flush after scattered overwrites, s", 3),
    "discarding_flush": ("the same with `--discard`, s", 3),
    "written_per_read": ("after `cipher set`: store bytes written per byte read at random", 2),
    "converting_share": ("those reads' speed as a share of what it was, %", 0),
    "converting_peak_mib": ("peak memory meanwhile, MiB", 0),
}


def measure(options: Options) -> list[Sample]:
    samples = []
    with scratch(options.memory_dir) as directory:
        rig = Rig(options, directory, options.size or SIZE)
        for job in choose(options.jobs, JOBS) * options.rounds:
            progress(job)
            samples += [{"figure": figure, "value": round(value, 4)}
                        for figure, value in JOBS[job](rig).items()]
    return samples


def table(samples: list[Sample]) -> str:
    return markdown(["on a 5 ms store", "median"], (
        [title, f"{median(samples, 'value', figure=figure):.{digits}f}"]
        for figure, (title, digits) in FIGURES.items() if figure in distinct(samples, "figure")))


def plot(samples: list[Sample], path: Path) -> None:
    if "overwrites" in distinct(samples, "figure"):
        plots.bars(path, "requests a second, on a 5 ms store", ["random overwrites"], {
            name: [median(samples, "value", figure=figure)]
            for name, figure in (("strongbox", "overwrites"), ("bare store", "bare_overwrites"))},
            digits=0)
