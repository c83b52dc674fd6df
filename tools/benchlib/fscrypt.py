"""This kernel's own AES-XTS: an fscrypt file on ext4 mounted with `inlinecrypt`. Not dm-crypt.

With that option the block layer does the cryptography, and O_DIRECT bypasses the page cache.
"""

import contextlib
import dataclasses
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from . import servers
from .common import KIB, MIB, Failure, run

# From linux/fscrypt.h.
ADD_KEY, SET_POLICY = 0xC0506617, 0x800C6613
KEY_BY_IDENTIFIER, POLICY_V2, AES_256_XTS, AES_256_CTS = 2, 2, 1, 4
KEY_BYTES = 64


@dataclasses.dataclass
class EncryptedFile(servers.Server):
    """It has no process, so no CPU time or memory to call its own."""
    path: Path

    def fio_arguments(self, export: str = "") -> list[str]:
        return ["ioengine=io_uring", "direct=1", "filename=" + str(self.path).replace(":", r"\:")]

    def cpu_seconds(self) -> float:
        return 0

    def peak_memory(self) -> int:
        return 0


def encrypt(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        key = bytearray(struct.pack("=I4x32xI4x32x", KEY_BY_IDENTIFIER, KEY_BYTES) +
                        os.urandom(KEY_BYTES))
        fcntl.ioctl(descriptor, ADD_KEY, key)
        fcntl.ioctl(descriptor, SET_POLICY,
                    struct.pack("=BBB5x16s", POLICY_V2, AES_256_XTS, AES_256_CTS, key[8:24]))
    except OSError as error:
        raise Failure(f"this kernel has no fscrypt: {error.strerror}") from None
    finally:
        os.close(descriptor)


def confirm(path: Path, loop: Path) -> None:
    """Without inline encryption in the kernel, ext4 quietly serves O_DIRECT from its cache."""
    def sectors_read() -> int:
        return int(Path("/sys/block", loop.name, "stat").read_text().split()[2])

    descriptor = os.open(path, os.O_RDWR | os.O_DIRECT)
    try:
        with mmap.mmap(-1, 4 * KIB) as block:  # aligned, as O_DIRECT needs
            os.pwritev(descriptor, [block], 0)
            os.preadv(descriptor, [block], 0)
            before = sectors_read()
            os.preadv(descriptor, [block], 0)
    finally:
        os.close(descriptor)
    if sectors_read() == before:
        raise Failure("this kernel has no inline encryption: O_DIRECT was served from a cache")


@contextlib.contextmanager
def encrypted_file(directory: Path, size: int) -> Iterator[EncryptedFile]:
    if os.geteuid():
        raise Failure("only root can make a loop device and mount it")
    store, mount = servers.make_store(directory, size + size // 16 + 16 * MIB), directory / "mount"
    mount.mkdir(exist_ok=True)
    run("mkfs.ext4", "-q", "-F", "-b", 4096, "-m", 0, "-O", "encrypt",
        "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0", store)
    servers.touch(store)
    with contextlib.ExitStack() as undo:
        loop = Path(run("losetup", "--find", "--show", "-b", 4096, store).strip())
        undo.callback(run, "losetup", "--detach", loop)
        run("mount", "-t", "ext4", "-o", "inlinecrypt,noatime", loop, mount)
        undo.callback(run, "umount", mount)
        path = mount / "encrypted" / "file"
        path.parent.mkdir()
        encrypt(path.parent)
        run("fallocate", "--length", size, path)
        confirm(path, loop)
        yield EncryptedFile(directory, 0, path)
