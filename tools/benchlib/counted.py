"""StrongBox against dm-crypt, in instructions per byte for a whole guest system.

Under QEMU's `-icount shift=0,sleep=off` a guest nanosecond is one instruction, so fio's timings
are counts, and repeat however busy the host is. counted.sh is the half that runs in the guest.
"""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import fio, plots
from .common import (KIB, MIB, PUBLISHED, ROOT, Failure, Options, Sample, choose, distinct,
                     markdown, median, progress, run, scratch, select)

SIZE = 64 * MIB
IDLE_TOLERATED = 0.02  # a wait for a timer is on the clock too, though no instruction runs
PROGRAMS = ("sb-init", "sb-daemon", "sb-ctl")


@dataclasses.dataclass(frozen=True)
class Stack:
    title: str
    setup: str  # a function of counted.sh, and its arguments
    aes: bool = True  # the processor has AES instructions, if its kind can
    shrink: int = 1  # a slow stack that keeps no state moves this many times fewer bytes


XTS = "dm_crypt --cipher=aes-xts-plain64 --key-size=512"
STACKS = {
    "xts-soft": Stack("dm-crypt XTS, no AES instructions", XTS, aes=False, shrink=8),
    "xts": Stack("dm-crypt XTS, AES instructions", XTS),
    "adiantum": Stack("dm-crypt Adiantum",
                      "dm_crypt --cipher=xchacha12,aes-adiantum-plain64 --key-size=256", shrink=2),
    "integrity-hmac": Stack("dm-integrity, XTS and HMAC-SHA256",
                            f"{XTS} --integrity=hmac-sha256", shrink=4),
    "integrity-gcm": Stack("dm-integrity, AES-GCM", "dm_crypt --cipher=aes-gcm-random "
                           "--key-size=256 --integrity=aead", shrink=2),
    **{f"{cipher}-{front}": Stack(f"StrongBox {cipher}, {front}", f"strongbox {device} {cipher}")
       for front, device in (("ublk", "/dev/ublkb0"), ("nbd", "/dev/nbd0"))
       for cipher in ("chacha20", "chacha12", "aes-256-gcm")},
}


@dataclasses.dataclass(frozen=True)
class Job:
    title: str
    arguments: str
    moved: int
    warm_up: int = 0  # bytes moved first and not counted, to reach a steady state


JOBS = {
    "write": Job("write", "rw=write bs=128k iodepth=8", 32 * MIB),
    "read": Job("read", "rw=read bs=128k iodepth=8", 32 * MIB),
    "random-read": Job("random read", "rw=randread bs=4k iodepth=16", 16 * MIB),
    "random-write": Job("random write", "rw=randwrite bs=4k iodepth=16", 24 * MIB, 8 * MIB),
    "flush": Job("4 KiB write and flush", "rw=randwrite bs=4k iodepth=1 fsync=1", 4 * MIB),
}

# The paper's method: the size of a file, and how many files are made, read, overwritten and read.
FILES = {"f2fs-4k": (4 * KIB, 32), "f2fs-512k": (512 * KIB, 4), "f2fs-5m": (5 * MIB, 1),
         "f2fs-40m": (40 * MIB, 1)}
OPERATIONS = {"write": "write", "read": "read", "randwrite": "random write",
              "randread": "random read"}


def section(name: str, arguments: str) -> str:
    return "\n".join([f"[{name}]", *arguments.split(), ""])


def device_jobs(stack: Stack, jobs: Sequence[str], size: int) -> Iterator[str]:
    yield section("global", "filename=${DEVICE} ioengine=libaio direct=1 stonewall end_fsync=1 "
                  f"size={size // stack.shrink} disk_util=0 exec_prerun=/idle exec_postrun=/idle")
    yield section("-fill", "rw=write bs=128k iodepth=8")
    for name in jobs:
        job = JOBS[name]
        for turn, (label, moved) in enumerate(((f"-{name}", job.warm_up), (name, job.moved))):
            if moved:
                yield section(label, f"{job.arguments} io_size={moved // stack.shrink} "
                              f"randseed={2 * list(JOBS).index(name) + turn + 1}")


def file_jobs(jobs: Sequence[str]) -> Iterator[str]:
    """fio drops a file from the page cache as it opens it."""
    yield section("global", "directory=/mnt ioengine=psync sync=1 stonewall fallocate=none "
                  "create_on_open=1 file_service_type=sequential disk_util=0")
    for name in jobs:
        length, files = FILES[name]
        for operation in OPERATIONS:
            yield section(f"{name}:{operation}",
                          f"rw={operation} bs={min(length, 128 * KIB)} filesize={length} "
                          f"nrfiles={files} filename_format={name}.$filenum "
                          f"unlink={int(operation == 'randread')}")


def read_results(path: Path) -> Iterator[Sample]:
    for job in fio.read_report(path):
        name, _, operation = job["jobname"].partition(":")
        io = max(job["read"], job["write"], key=lambda one: int(one["io_bytes"]))
        if name.startswith("-"):
            continue
        # A file's calls come one at a time, and their sum is finer than fio's milliseconds.
        count = io["lat_ns"]["mean"] * io["lat_ns"]["N"] if operation else io["runtime"] * 1e6
        sample = {"job": name, "bytes": io["io_bytes"],
                  "per_byte": round(count / io["io_bytes"], 3)}
        if operation:
            yield {**sample, "operation": operation}
            continue
        before, after = (int(path.with_suffix(f".{name}.{hook}.txt").read_text().split()[2])
                         for hook in ("prerun", "postrun"))
        sample["idle"] = round((after - before) / count, 3)
        if sample["idle"] > IDLE_TOLERATED:
            progress(f"{path.stem}, {name}: {sample['idle']:.0%} of the count is time spent idle")
        yield sample


def drivers_in_use(proc_crypto: str) -> list[str]:
    """The ciphers that something holds a reference to, less those that are parts of others."""
    entries = [dict(re.findall(r"^(\S+) +: (.*)$", entry, re.MULTILINE))
               for entry in proc_crypto.strip().split("\n\n")]
    held = [entry["driver"] for entry in entries if int(entry["refcnt"]) > 1 and
            entry["type"] in ("skcipher", "aead") and entry["internal"] == "no"]
    return [one for one in held if not any(one in other for other in held if other != one)]


@dataclasses.dataclass(frozen=True)
class Guest:
    name: str
    machine: Mapping[bool, Sequence[str]]  # qemu.sh's options, with AES instructions and without
    modules: str  # the kernel's assembly for it
    drivers: Mapping[str, str]  # the peers, and a pattern for the kernel's best driver for each

    def stacks(self, options: Options) -> list[str]:
        ours = [name for name, stack in STACKS.items() if stack.setup.startswith("strongbox") and
                (True in self.machine or not name.startswith("aes"))]
        asked = [one for name in options.servers
                 for one in (ours if name == "strongbox" else [name])]
        names = choose(asked, [*self.drivers, *ours])
        if b"/dev/ublk" not in (options.bin / "sb-daemon").read_bytes():
            progress(f"skipping the ublk rows: the sb-daemon in {options.bin} has no ublk")
            names = [name for name in names if not name.endswith("-ublk")]
        if not names:
            raise Failure("there is nothing left to measure")
        return names

    def published_peers(self, names: Sequence[str], jobs: Sequence[str]) -> list[Sample]:
        """The peers' counts repeat, so those that are not measured again can be taken as read."""
        path = PUBLISHED / f"{self.name}.json"
        samples = json.loads(path.read_text())["samples"] if path.exists() else []
        if not set(jobs) <= set(distinct(samples, "job")):
            return []
        return [s for s in samples
                if s["job"] in jobs and s["stack"] in self.drivers and s["stack"] not in names]

    def boot(self, options: Options, share: Path, aes: bool, names: Sequence[str]) -> None:
        (share / "plan").write_text("\n".join([
            f"crypto_modules=({self.modules} xts adiantum gcm ctr authenc)",
            f"init_args=({shlex.join(options.init_args)})",
            f"daemon_args=({shlex.join(options.daemon_args)})",
            *(f"measure {name} {STACKS[name].setup}" for name in names), ""]))
        command = [ROOT / "test/testbed/qemu.sh", *self.machine[aes], "--icount", "--share", share,
                   "--timeout", 7200, Path(__file__).with_suffix(".sh"), options.size or SIZE]
        with subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                              stdout=sys.stderr, cwd="/") as guest:
            try:
                if guest.wait():
                    raise Failure(f"the guest ended with status {guest.returncode}")
            finally:
                guest.terminate()

    def collect(self, share: Path, name: str) -> Iterator[Sample]:
        about = {"stack": name}
        if name in self.drivers:
            about["driver"] = " ".join(drivers_in_use((share / f"{name}.crypto").read_text()))
            about["kernel"] = (share / "kernel").read_text().strip()
            if not re.fullmatch(self.drivers[name], about["driver"]):
                raise Failure(f"{name} ran on '{about['driver']}', not on {self.drivers[name]}")
        for path in sorted(share.glob(f"{name}.*json"), reverse=True):
            yield from ({**about, **sample} for sample in read_results(path))

    def measure(self, options: Options) -> list[Sample]:
        names = self.stacks(options)
        jobs = choose(options.jobs, [*JOBS, *FILES], [*JOBS, *list(FILES)[:-1]])
        if "f2fs-40m" in jobs and options.size < 4 * SIZE:
            raise Failure(f"f2fs-40m needs --size {4 * SIZE // MIB}M or more")
        samples = [] if options.size else self.published_peers(names, jobs)
        with scratch(options.memory_dir) as share:
            (share / "bin").mkdir()
            for program in PROGRAMS:
                shutil.copy(options.bin / program, share / "bin")
            for name in names:
                if chosen := [job for job in jobs if job in JOBS]:
                    (share / f"{name}.fio").write_text(
                        "".join(device_jobs(STACKS[name], chosen, options.size or SIZE)))
                if chosen := [job for job in jobs if job in FILES]:
                    (share / f"{name}.f2fs.fio").write_text("".join(file_jobs(chosen)))
            for _ in range(options.rounds):
                for aes in self.machine:
                    if batch := [name for name in names
                                 if STACKS[name].aes == aes or len(self.machine) == 1]:
                        self.boot(options, share, aes, batch)
                        samples += (one for name in batch for one in self.collect(share, name))
        return sorted(samples, key=lambda sample: list(STACKS).index(sample["stack"]))


# QEMU counts `rep movsb` as an instruction for each byte, so nothing may be tempted to use it.
X86_CPU = "max,-erms,-fsrm"
X86 = Guest(
    "counted",
    {False: ("--debian", "13", "--cpu", f"{X86_CPU},-aes,-vaes"),
     True: ("--debian", "13", "--cpu", X86_CPU)},
    "aesni_intel chacha_x86_64 nhpoly1305_avx2 sha256_ssse3",
    {"xts-soft": r"xts\(ecb\(aes-generic\)\)",
     "xts": r"xts-aes-v?aes.*",
     "adiantum": r"adiantum\(xchacha12-simd,aes-aesni,nhpoly1305-avx2\)",
     "integrity-hmac": r"authenc\(hmac\(sha256-(avx2|ni)\),xts-aes-v?aes.*\)",
     "integrity-gcm": r"generic-gcm-v?aes.*"})
ARM = Guest(
    "counted-arm",
    {False: ("--arm",)},
    "aes_arm aes_arm_bs chacha_neon nhpoly1305_neon sha256_arm",
    {"xts-soft": r"xts-aes-neonbs",
     "adiantum": r"adiantum\(xchacha12-neon,aes-arm,nhpoly1305-neon\)",
     "integrity-hmac": r"authenc\(hmac\(sha256-neon\),xts-aes-neonbs\)"})


def measure_arm(options: Options) -> list[Sample]:
    builds = ROOT / "build-test"
    if not options.arm_bin:
        progress("building for armhf")
        run(ROOT / "tools/cross", "commands", env={**os.environ, "SB_BUILD": str(builds)})
    return ARM.measure(dataclasses.replace(options, bin=options.arm_bin or builds / "armhf/bin"))


# Each of our ciphers, and the peer that it would replace.
RIVALS = (("chacha20", "xts-soft"), ("chacha12", "adiantum"), ("aes-256-gcm", "xts"),
          ("chacha20", "integrity-hmac"), ("aes-256-gcm", "integrity-gcm"))


def pairs(samples: list[Sample], fronts: Sequence[str] = ("ublk", "nbd")) -> list[tuple[str, str]]:
    names = distinct(samples, "stack")
    return [(f"{cipher}-{front}", peer) for front in fronts for cipher, peer in RIVALS
            if {f"{cipher}-{front}", peer} <= set(names)]


def advantage(samples: list[Sample], ours: str, peer: str, **where: object) -> float:
    return (median(samples, "per_byte", stack=peer, **where) /
            median(samples, "per_byte", stack=ours, **where))


def marked(ratio: float) -> str:
    return f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.2f}"


def tables(samples: list[Sample], title: str,
           columns: Mapping[str, Mapping[str, str]]) -> list[str]:
    made = [markdown([f"{title}instructions per byte", *columns], (
        [STACKS[name].title, *(f"{median(samples, 'per_byte', stack=name, **where):.2f}"
                               for where in columns.values())]
        for name in distinct(samples, "stack")))]
    if pairs(samples):
        made.append(markdown([f"{title}the peer's count over ours", "peer", *columns], (
            [STACKS[ours].title, STACKS[peer].title,
             *(marked(advantage(samples, ours, peer, **where)) for where in columns.values())]
            for ours, peer in pairs(samples)), labels=2))
    return made


def table(samples: list[Sample]) -> str:
    jobs, made = distinct(samples, "job"), []
    if columns := {JOBS[job].title: {"job": job} for job in jobs if job in JOBS}:
        made += tables(samples, "", columns)
    if files := [job for job in jobs if job in FILES]:
        made += tables(samples, "F2FS: ", {
            f"{job.removeprefix('f2fs-').upper()} {title}": {"job": job, "operation": operation}
            for job in files for operation, title in OPERATIONS.items()})
    if peers := {s["stack"]: s for s in samples if "driver" in s}:
        made.append(markdown(["peer", "driver, from /proc/crypto", "Linux"], (
            [STACKS[name].title, f"`{s['driver']}`", s["kernel"]] for name, s in peers.items()),
            labels=3))
    return "\n\n".join(made)


def headline(samples: list[Sample]) -> str:
    """For the README: the lesser of the ratios for writing and reading, against each dm-crypt."""
    if not all(select(samples, stack=f"{cipher}-ublk", job=job)
               for cipher, _ in RIVALS for job in ("write", "read")):
        raise Failure("the README needs every ublk row: publish with --servers strongbox")
    soft, adiantum, xts = (
        min(advantage(samples, f"{cipher}-ublk", peer, job=job) for job in ("write", "read"))
        for cipher, peer in RIVALS[:3])
    return (f"For each instruction, StrongBox on ublk streams **{soft:.1f} times** as much as "
            f"dm-crypt's AES-XTS on a\nprocessor without AES instructions, "
            f"**{adiantum:.2f} times** as much as its Adiantum, and **{xts:.2f} times** as\n"
            "much as AES-XTS with them.")


def plot(samples: list[Sample], path: Path) -> None:
    jobs = [job for job in distinct(samples, "job") if job in JOBS]
    shown = pairs(samples, ["ublk"]) or pairs(samples, ["nbd"])
    if jobs and shown:
        plots.ratios(
            path, "the peer's instructions per byte over StrongBox's (instructions, not cycles)",
            [f"{STACKS[ours].title}\nagainst {STACKS[peer].title}" for ours, peer in shown],
            {JOBS[job].title: [advantage(samples, *pair, job=job) for pair in shown]
             for job in jobs})
