"""StrongBox against dm-crypt, under real file systems, by the method of the StrongBox paper.

Every device is made here, over a scratch file, and is taken down again whatever happens.
"""

import collections
import contextlib
import itertools
import os
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from . import plots, servers
from .common import (GIB, KIB, MIB, Failure, Options, Sample, choose, distinct, markdown, progress,
                     run, scratch, select)

XTS = ["--cipher=aes-xts-plain64", "--key-size=512"]
STACKS: dict[str, list[str]] = {  # and what cryptsetup is told, if it has a part
    "strongbox": [],
    "plain": [],
    "dm-crypt": XTS,
    "adiantum": ["--cipher=xchacha12,aes-adiantum-plain64", "--key-size=256"],
    "dm-integrity": [*XTS, "--integrity=hmac-sha256"],
    "dm-crypt-direct": XTS,
}
EXT4 = "mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0"
FILE_SYSTEMS = {  # how to make it, its type, and how to mount it
    "f2fs": ("mkfs.f2fs -q", "f2fs", "noatime"),
    "nilfs2": ("mkfs.nilfs2 -q -B 256", "nilfs2", "noatime,pp=0"),
    "ext4-ordered": (EXT4, "ext4", "noatime,data=ordered"),
    "ext4-journal": (EXT4, "ext4", "noatime,data=journal"),
}
FILE_SIZES = (4 * KIB, 512 * KIB, 5 * MIB, 40 * MIB)
OPERATIONS = ("sequential write", "sequential read", "random write", "random read")
REQUEST = 128 * KIB
FULL = 0.85


def free_nbd() -> Path:
    for device in sorted(Path("/sys/block").glob("nbd*")):
        if not (device / "pid").exists() and int((device / "size").read_text()) == 0:
            return Path("/dev") / device.name
    raise Failure("no /dev/nbdN is free; `modprobe nbd` makes some")


class Stack:
    """A block device to put a file system on, and the counts of what passes beneath it."""

    def __init__(self, undo: contextlib.ExitStack, options: Options, name: str, size: int):
        directory = undo.enter_context(scratch(options.memory_dir))
        self.name, self.daemon = name, None
        if name == "strongbox":
            self.lowest = free_nbd()
            self.daemon = undo.enter_context(
                servers.strongbox(options, directory, size, device=self.lowest))
        elif name == "dm-crypt-direct":
            store = servers.make_store(directory, size)
            servers.touch(store)
            self.lowest = Path(run("losetup", "--find", "--show", "-b", 4096, store).strip())
            undo.callback(run, "losetup", "--detach", self.lowest)
        else:
            undo.enter_context(servers.peer("nbdkit-plain", directory, size))
            self.lowest = free_nbd()
            run("nbd-client", "-unix", directory / "socket", self.lowest, "-b", 4096)
            undo.callback(run, "nbd-client", "-d", self.lowest)

        self.device = self.lowest
        if STACKS[name]:
            key = ["--key-file", servers.make_key(directory)]
            run("cryptsetup", "luksFormat", "--batch-mode", "--type=luks2", "--sector-size=4096",
                "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", "--luks2-keyslots-size=1m",
                *STACKS[name], *key, self.lowest)
            run("cryptsetup", "open", *key, self.lowest, directory.name)
            undo.callback(run, "cryptsetup", "close", directory.name)
            self.device = Path("/dev/mapper") / directory.name

    def counts(self) -> collections.Counter[str]:
        stat = [int(n) for n in Path(f"/sys/block/{self.lowest.name}/stat").read_text().split()]
        read, written = stat[2] * 512, stat[6] * 512
        if self.daemon:
            daemon = self.daemon.statistics()
            read, written = daemon["store_read_bytes"], daemon["store_written_bytes"]
        return collections.Counter(requests=stat[0] + stat[4], store_read=read,
                                   store_written=written)


@contextlib.contextmanager
def mounted(options: Options, device: Path, file_system: str) -> Iterator[Path]:
    make, kind, flags = FILE_SYSTEMS[file_system]
    run(*make.split(), device)
    with scratch(options.memory_dir) as directory:
        run("mount", "-t", kind, "-o", flags, device, directory)
        try:
            yield directory
        finally:
            run("umount", directory)
            # NILFS2's tools leave their lock behind.
            Path(f"/dev/shm/sem.nilfs-cleaner-{device.stat().st_rdev}").unlink(missing_ok=True)


def free_bytes(directory: Path) -> int:
    status = os.statvfs(directory)
    return status.f_bavail * status.f_frsize


def fill(directory: Path, leave: int) -> None:
    data = os.urandom(MIB)
    with (directory / "ballast").open("wb", buffering=0) as file:
        while free_bytes(directory) > leave + MIB:
            file.write(data)
            os.fsync(file.fileno())


def await_cleaner(directory: Path, device: Path, needed: int) -> None:
    """NILFS2 refuses writes until its cleaner has run. The wait is not timed."""
    deadline = time.monotonic() + 300
    while free_bytes(directory) < needed:
        if time.monotonic() > deadline:
            raise Failure(f"NILFS2's cleaner did not free {needed} bytes")
        run("nilfs-clean", "--protection-period=0", "--speed=32/0.1", device)
        time.sleep(1)


def empty_journal(directory: Path) -> None:
    """ext4 keeps journalled data cached until it is also in place. This is counted, not timed."""
    try:
        run("fsfreeze", "--freeze", directory)
    finally:
        run("fsfreeze", "--unfreeze", directory)


def timed(path: Path, operation: str, data: bytes) -> float:
    """Writes with O_SYNC, or reads and checks, all of a file."""
    offsets = list(range(0, len(data), REQUEST))
    if operation.startswith("random"):
        random.Random(operation).shuffle(offsets)
    writing, view, pieces = operation.endswith("write"), memoryview(data), []
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_SYNC if writing else os.O_RDONLY)
    try:
        start = time.perf_counter()
        for offset in offsets:
            if writing:
                os.pwrite(descriptor, view[offset:offset + REQUEST], offset)
            else:
                pieces.append((offset, os.pread(descriptor, REQUEST, offset)))
        seconds = time.perf_counter() - start
    finally:
        os.close(descriptor)
    if any(piece != data[offset:offset + REQUEST] for offset, piece in pieces):
        raise Failure(f"{path} does not hold what was written to it")
    return seconds


def trials(stack: Stack, file_system: str, directory: Path, size: int,
           rounds: int) -> Iterator[Sample]:
    """Makes a file, reads it, overwrites it and reads it again, `rounds` times."""
    path = directory / "file"
    seconds = collections.defaultdict(list)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for _ in range(rounds):
        for operation in OPERATIONS:
            if operation.endswith("write"):
                data = os.urandom(size)
                if file_system == "nilfs2":
                    await_cleaner(directory, stack.device, 2 * size + 4 * MIB)
            else:
                Path("/proc/sys/vm/drop_caches").write_text("1")
            before = stack.counts()
            seconds[operation].append(timed(path, operation, data))
            if file_system == "ext4-journal" and operation.endswith("write"):
                empty_journal(directory)
            moved = stack.counts() - before
            # dm-integrity answers from memory for what is still in its journal.
            if operation.endswith("read") and moved["store_read"] < size and \
                    stack.name != "dm-integrity":
                raise Failure(f"a {operation} on {file_system} was served from a cache")
            counts[operation].update(moved)
        path.unlink()
        run("sync", "--file-system", directory)
    for operation in OPERATIONS:
        yield {"file_bytes": size, "operation": operation,
               "seconds": statistics.median(seconds[operation]),
               **{field: counts[operation][field] / rounds
                  for field in ("requests", "store_read", "store_written")}}


def one_stack(options: Options, name: str, file_system: str) -> Iterator[Sample]:
    size = options.size or GIB
    sizes = [file_bytes for file_bytes in FILE_SIZES if file_bytes <= size // 20]
    with contextlib.ExitStack() as undo:
        stack = Stack(undo, options, name, size)
        directory = undo.enter_context(mounted(options, stack.device, file_system))
        for state in ("fresh", "nearly full"):
            if state != "fresh":
                fill(directory, max(round(free_bytes(directory) * (1 - FULL)), 4 * sizes[-1]))
            for file_bytes in sizes:
                for sample in trials(stack, file_system, directory, file_bytes, options.rounds):
                    yield {"stack": name, "file_system": file_system, "state": state, **sample}


def measure(options: Options) -> list[Sample]:
    if os.geteuid():
        raise Failure("only root can make block devices and mount them")
    for module in ("nbd", "loop"):
        if not Path("/sys/module", module).exists():
            run("modprobe", module)
    samples: list[Sample] = []
    for file_system, name in itertools.product(choose(options.jobs, FILE_SYSTEMS),
                                               choose(options.servers, STACKS)):
        progress(f"{file_system} on {name}")
        samples += one_stack(options, name, file_system)
    if options.counts_only:
        for sample in samples:
            del sample["seconds"]
    return samples


def cases(samples: list[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    for file_system, state in itertools.product(distinct(samples, "file_system"),
                                                distinct(samples, "state")):
        yield f"{file_system}, {state}", select(samples, file_system=file_system, state=state)


def share(samples: list[Sample], field: str, verb: str) -> float:
    """A count per byte of file, over all the writes or all the reads."""
    chosen = [s for s in samples if s["operation"].endswith(verb)]
    return float(sum(s[field] for s in chosen) / sum(s["file_bytes"] for s in chosen))


def table(samples: list[Sample]) -> str:
    names = distinct(samples, "stack")
    tables = [
        markdown([title, *names], (
            [case, *(f"{scale * share(select(part, stack=name), field, verb):.2f}"
                     for name in names)] for case, part in cases(samples)))
        for title, field, verb, scale in (
            ("store bytes per byte written", "store_written", "write", 1),
            ("store bytes per byte read", "store_read", "read", 1),
            ("requests per MiB written", "requests", "write", MIB))]
    if "seconds" in samples[0]:
        tables.append(markdown(["MB/s", "file, KiB", "operation", *names], (
            [case, str(size // KIB), operation,
             *(f"{size / 1e6 / s['seconds']:.1f}"
               for s in select(part, file_bytes=size, operation=operation))]
            for case, part in cases(samples) for size in distinct(samples, "file_bytes")
            for operation in OPERATIONS), labels=3))
    return "\n\n".join(tables)


def plot(samples: list[Sample], path: Path) -> None:
    if "seconds" in samples[0]:
        axis, field, verbs, scale = "milliseconds per MiB", "seconds", ["write", "read"], 1e3 * MIB
    else:
        axis, field, verbs, scale = "store bytes per byte written", "store_written", ["write"], 1
    groups = [(case, part, verb) for case, part in cases(samples) for verb in verbs]
    plots.bars(path, axis, [f"{case}, {verb}" for case, _, verb in groups], {
        name: [scale * share(select(part, stack=name), field, verb) for _, part, verb in groups]
        for name in distinct(samples, "stack")})
