"""The jobs, and running one with fio."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from .common import Failure, Sample, run
from .servers import Server

WAYS = {"read", "write", "mixed"}


@dataclasses.dataclass(frozen=True)
class Job:
    title: str
    arguments: str
    timed: bool = False  # it runs for a time; the others make one pass


JOBS = {
    "first-write": Job("first write, 128 KiB, depth 8", "rw=write bs=128k iodepth=8"),
    "overwrite": Job("overwrite, 128 KiB, depth 8", "rw=write bs=128k iodepth=8"),
    "read": Job("read, 128 KiB, depth 8", "rw=read bs=128k iodepth=8"),
    "random-read": Job("random read, 4 KiB, depth 16", "rw=randread bs=4k iodepth=16", True),
    "random-write": Job("random overwrite, 4 KiB, depth 16", "rw=randwrite bs=4k iodepth=16", True),
    "random-read-1": Job("random read, 4 KiB, depth 1", "rw=randread bs=4k iodepth=1", True),
    "flush-4k": Job("random 4 KiB overwrite, flush after each", "rw=randwrite bs=4k fsync=1", True),
    "flush-128k": Job("128 KiB overwrite, flush after each", "rw=write bs=128k fsync=1", True),
    "mix": Job("70/30 random mix, 8 KiB, 16 jobs", "rw=randrw rwmixread=70 bs=8k numjobs=16", True),
}


def run_jobs(server: Server, arguments: Sequence[str], export: str = "") -> list[Sample]:
    """Returns what fio says of each job's reads and writes together."""
    report = server.directory / "fio.json"
    run("fio", *(f"--{argument}" for argument in (
        "output-format=json", f"output={report}", "unified_rw_reporting=1",
        *server.fio_arguments(export), *arguments)))
    return [job["mixed"] for job in read_report(report)]


def read_report(path: Path) -> list[Sample]:
    text = path.read_text()
    jobs = json.loads(text[text.index("{"):])["jobs"]
    for job in jobs:
        if job["error"] or not any(job[way]["io_bytes"] for way in job.keys() & WAYS):
            raise Failure(f"fio's job {job['jobname']} failed with error {job['error']}")
    return list(jobs)


def measure(server: Server, name: str, size: int, seconds: float = 0, offset: int = 0,
            export: str = "") -> Sample:
    """Runs a job. If it writes, it ends with a flush, which is inside the time."""
    job = JOBS[name]
    arguments = [f"name={name}", f"size={size}", f"offset={offset}", "end_fsync=1",
                 "group_reporting", "lat_percentiles=1", "percentile_list=50:99:99.9",
                 *job.arguments.split()]
    if job.timed:
        # fio's default seed would send every job to the blocks that the one before left cached.
        arguments += ["time_based", f"runtime={round(seconds * 1000)}ms",
                      f"randseed={list(JOBS).index(name)}"]
    cpu = server.cpu_seconds()
    io, = run_jobs(server, arguments, export)
    cpu = server.cpu_seconds() - cpu

    latency = io["lat_ns"]["percentile"]
    return {
        "bytes": io["io_bytes"],
        "seconds": max(io["runtime"], 1) / 1000,
        "bytes_per_second": io["bw_bytes"],
        "cpu_ns_per_byte": round(cpu * 1e9 / io["io_bytes"], 3),
        **{f"p{p:g}_us": round(latency[f"{p:f}"] / 1000) for p in (50, 99, 99.9)},
    }
