"""StrongBox beside other NBD servers: the same jobs, in interleaved rounds."""

import contextlib
import dataclasses
import os
import platform
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from . import fio, fscrypt, plots, servers
from .common import (GIB, MIB, Failure, Options, Sample, choose, distinct, markdown, median,
                     progress, rotated, scratch, select)
from .steal import undisturbed

PEER, KERNEL_PEER = "nbdkit-luks", "fscrypt"
MAIN_JOBS = tuple(fio.JOBS)[:6]

# nbdkit's LUKS filter calls GnuTLS, which falls back on Nettle; QEMU calls Nettle; StrongBox calls
# OpenSSL, which would lose AVX2 as well if the part after the colon were left out.
NO_AES = {
    "GNUTLS_CPUID_OVERRIDE": "0x4",  # SSSE3 only
    "NETTLE_FAT_OVERRIDE": "",  # no optional instructions
    "OPENSSL_ia32cap": f"~{1 << 57:#x}:~{1 << 41:#x}",  # all but AES-NI and VAES
}
MASK_SLOWDOWN = 1.5  # a mask that raises CPU per byte by less has not taken hold


@dataclasses.dataclass(frozen=True)
class Comparison:
    jobs: Sequence[str] = MAIN_JOBS
    names: Sequence[str] = ("strongbox", PEER)
    size: int = 512 * MIB
    on_disk: bool = False
    daemon: Sequence[str] = ()
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def start(self, options: Options, name: str, directory: Path,
              size: int) -> contextlib.AbstractContextManager[servers.Server]:
        if name == "strongbox":
            return servers.strongbox(options, directory, size, arguments=self.daemon, env=self.env)
        if name == KERNEL_PEER:
            return fscrypt.encrypted_file(directory, size)
        return servers.peer(name, directory, size, self.env)

    def one_volume(self, options: Options, name: str, directory: Path,
                   jobs: Sequence[str]) -> list[Sample]:
        size, samples = options.size or self.size, []
        with self.start(options, name, directory, size) as server:
            if "first-write" not in jobs:
                fio.measure(server, "first-write", size)
            for job in jobs:
                if self.on_disk and "read" in job:
                    server.drop_cache()
                elif self.on_disk:
                    server.fill_cache()
                samples.append({"server": name, "job": job,
                                **fio.measure(server, job, size, options.seconds),
                                "peak_memory": server.peak_memory()})
        return samples

    def measure(self, options: Options) -> list[Sample]:
        names = choose(options.servers, [*servers.NAMES, KERNEL_PEER], self.names)
        jobs = choose(options.jobs, fio.JOBS, self.jobs)
        samples = []
        with scratch(options.disk_dir if self.on_disk else options.memory_dir) as directory:
            for turn in range(options.rounds):
                progress(f"round {turn + 1} of {options.rounds}")
                for name in rotated(names, turn):
                    samples += undisturbed(
                        options, partial(self.one_volume, options, name, directory, jobs))
        return samples


MAIN = Comparison(names=servers.NAMES)
KERNEL = Comparison(names=("strongbox", KERNEL_PEER))
FLUSH = Comparison(jobs=("flush-4k", "flush-128k", "mix"))
DISK = Comparison(jobs=tuple(fio.JOBS), on_disk=True)
DISK_BUMP = Comparison(jobs=FLUSH.jobs, on_disk=True, daemon=("--bump", "1"))
LARGE = Comparison(size=5 * GIB)
SMALL_CACHE = Comparison(daemon=("--cache-size", "1M"))
MASKED = Comparison(env=NO_AES)


def confirm_mask(options: Options, directory: Path) -> list[Sample]:
    """Has every server read AES-XTS data with and without the mask, and compares its CPU time."""
    if platform.machine() != "x86_64":
        raise Failure("AES instructions can be masked only on x86-64")
    if NO_AES.keys() & os.environ.keys():
        raise Failure(f"unset {', '.join(NO_AES)} first")
    xts = dataclasses.replace(options, size=128 * MIB, init_args=("--cipher", "aes-256-xts"))
    samples = []
    for name in choose(options.servers, servers.NAMES, MASKED.names):
        if name != "nbdkit-plain":
            before, after = (  # noise only adds, so the least of a few is the truest
                min(sample["cpu_ns_per_byte"]
                    for sample in comparison.one_volume(xts, name, directory, ["read"] * 3))
                for comparison in (MAIN, MASKED))
            if after < MASK_SLOWDOWN * before:
                raise Failure(f"the mask has no hold on {name}: {before} ns a byte, then {after}")
            samples.append({"control": name, "unmasked": before, "masked": after})
    return samples


def measure_masked(options: Options) -> list[Sample]:
    with scratch(options.memory_dir) as directory:
        controls = confirm_mask(options, directory)
    return controls + MASKED.measure(options)


def speed(samples: list[Sample], server: str, job: str) -> float:
    return median(samples, "bytes_per_second", server=server, job=job)


def peer_in(samples: list[Sample]) -> str:
    return KERNEL_PEER if select(samples, server=KERNEL_PEER) else PEER


def ratios(samples: list[Sample], other: str = "") -> dict[str, float]:
    """StrongBox's speed over another server's, or else its peer's, by job."""
    other = other or peer_in(samples)
    if not {"strongbox", other} <= set(distinct(samples, "server")):
        return {}
    return {job: speed(samples, "strongbox", job) / speed(samples, other, job)
            for job in distinct(samples, "job")}


def megabytes(count: float) -> str:
    return f"{count / 1e6:.{int(count < 1e8)}f}"


def speed_table(samples: list[Sample]) -> str:
    names, peer = distinct(samples, "server"), peer_in(samples)
    over_peer, over_plain = ratios(samples), ratios(samples, "nbdkit-plain")
    head = ["MB/s", *names] + [f"times {peer} (range)"] * bool(over_peer)
    rows = []
    for job in distinct(samples, "job"):
        row = [fio.JOBS[job].title, *(megabytes(speed(samples, name, job)) for name in names)]
        if over_peer:
            rounds = [ours["bytes_per_second"] / theirs["bytes_per_second"] for ours, theirs in
                      zip(*(select(samples, server=name, job=job) for name in ("strongbox", peer)))]
            mark = "**" * (over_peer[job] < 1)
            row.append(f"{mark}{over_peer[job]:.2f}{mark} ({min(rounds):.2f}-{max(rounds):.2f})")
        if over_plain:
            row.append(f"{over_plain[job]:.0%}")
        rows.append(row)
    peaks = (max(s["peak_memory"] for s in select(samples, server=name)) for name in names)
    head += ["of plain"] * bool(over_plain)
    memory = ["peak memory, MiB", *(f"{peak / MIB:.0f}" if peak else "" for peak in peaks)]
    return markdown(head, [*rows, memory + [""] * (len(head) - len(memory))])


def detail_table(samples: list[Sample], title: str, fields: Sequence[str], digits: int) -> str:
    names = distinct(samples, "server")
    return markdown([title, *names], (
        [fio.JOBS[job].title,
         *(" / ".join(f"{median(samples, field, server=name, job=job):.{digits}f}"
                      for field in fields) for name in names)]
        for job in distinct(samples, "job")))


def table(samples: list[Sample]) -> str:
    tables = [speed_table(samples)]
    if controls := [s for s in samples if "control" in s]:
        tables.append(markdown(
            ["CPU to read AES-XTS, ns a byte", "unmasked", "masked"],
            ([s["control"], f"{s['unmasked']:.2f}", f"{s['masked']:.2f}"] for s in controls)))
    return "\n\n".join(tables)


def full_table(samples: list[Sample]) -> str:
    return "\n\n".join([
        table(samples),
        detail_table(samples, "µs at 50% / 99% / 99.9%", ["p50_us", "p99_us", "p99.9_us"], 0),
        detail_table(samples, "server's CPU, ns a byte", ["cpu_ns_per_byte"], 2)])


def kernel_plot(samples: list[Sample], path: Path) -> None:
    if over := ratios(samples):
        plots.ratios(path, "StrongBox's speed by socket, over that of the kernel's fscrypt",
                     [fio.JOBS[job].title for job in over], {"strongbox": list(over.values())})


def plot(samples: list[Sample], path: Path) -> None:
    names, jobs = distinct(samples, "server"), distinct(samples, "job")
    base = PEER if PEER in names else names[0]
    plots.bars(path, f"speed, as a multiple of {base}", [fio.JOBS[job].title for job in jobs], {
        name: [speed(samples, name, job) / speed(samples, base, job) for job in jobs]
        for name in names}, line=1)
