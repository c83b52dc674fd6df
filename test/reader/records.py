"""The header, the commit record and the counter file."""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path

from argon2.low_level import Type, hash_secret_raw
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt
from nacl.exceptions import CryptoError

from .ciphers import NAMES, Forged

STRATEGIES = ("forward", "selective", "mirrored")


class Unsupported(Exception):
    """The volume needs more than format 1, or a counter in hardware."""


def digest(message):
    return hashlib.blake2b(message, digest_size=32).digest()


def kdf(key, label, message):
    return hashlib.blake2b(label.encode().ljust(16, b"\0") + message, digest_size=32,
                           key=key).digest()


def unwrap(key, wrapped, context):
    try:
        return crypto_aead_xchacha20poly1305_ietf_decrypt(wrapped[24:], context, wrapped[:24], key)
    except CryptoError:
        raise Forged("a wrapped key does not open") from None


def ends_in_mac_and_hash(data, master, label):
    return data[-64:] == kdf(master, label, data[:-64]) + digest(data[:-32])


class Header:
    def __init__(self, block):
        (version, self.record_bytes, self.uuid, self.sequence, self.spares, *geometry) = \
            struct.unpack_from("<8xII16sQIII", block)
        if version != 1 or geometry != [4096, 256] or any(block[64:192]):
            raise Unsupported("the header is not of format 1, or requires a feature")
        self.slots = struct.iter_unpack("<4I16s72s8x", block[448:4032])

    def unlock(self, passphrase):
        for kind, memory, iterations, lanes, salt, wrapped in self.slots:
            if kind == 1:
                key = hash_secret_raw(passphrase, salt, iterations, memory, lanes, 32, Type.ID)
                try:
                    return unwrap(key, wrapped, self.uuid)
                except Forged:
                    pass
        return None


def unlock(copies, passphrase):
    """Returns the current header and the master key."""
    intact = [block for block in copies
              if block[:8] == b"STRONGBX" and block[-32:] == digest(block[:-32])]
    for block in sorted(intact, key=lambda block: -Header(block).sequence):
        master = Header(block).unlock(passphrase)
        if master and ends_in_mac_and_hash(block, master, "header"):
            return Header(block), master
        if master is None:  # an older copy may still have a slot that the current one dropped
            break
    raise Forged("no authentic header opens with this passphrase")


@dataclass
class Region:
    number: int
    first_nugget: int
    size: int
    cipher: str
    destroyed: bool
    wrapped_key: bytes
    flakes_by_cipher: dict

    @classmethod
    def parse(cls, number, data):
        first, size, cipher, destroyed, key, *counts = struct.unpack("<QQB?6x72s16Q", data)
        return cls(number, first, size, NAMES[cipher], destroyed, key,
                   {name: count for name, count in zip(NAMES, counts) if count})

    @property
    def flakes(self):
        return range(self.first_nugget * 256, self.first_nugget * 256 + self.size // 4096)


class Commit:
    def __init__(self, data):
        (self.uuid, self.version, self.base, self.nuggets, strategy, self.active, regions,
         address_bytes) = struct.unpack_from("<16x16sQ128sQBBBxI", data)
        self.strategy = STRATEGIES[strategy]
        self.root = data[256:2304]
        self.spare_slots = struct.unpack_from("<128I", data, 2304)
        self.regions = [Region.parse(i, data[2816 + 224 * i:][:224]) for i in range(regions)]
        self.counter = data[2816 + 224 * regions:][:address_bytes]
        self.hash = data[-32:]

    @classmethod
    def authentic(cls, place, master):
        """The record that these bytes start with, or None."""
        magic, length = struct.unpack_from("<8sI", place)
        if magic == b"SBXCOMIT" and length in (4096, 8192, 12288) and \
                ends_in_mac_and_hash(place[:length], master, "commit"):
            return cls(place[:length])
        return None

    def counter_value(self, master):
        """The value that names this record."""
        fields = struct.pack("<8s16sQ32x32s", b"SBXCOUNT", self.uuid, self.version, self.hash)
        return fields + kdf(master, "counter", fields)

    def finished_mark(self, master):
        return b"SBXFINIS" + self.hash + kdf(master, "finished", self.hash)


def read_counter(address):
    """The value at an address such as b"file:PATH", or None for b"none"."""
    if address == b"none":
        return None
    if not address.startswith(b"file:"):
        raise Unsupported("only a counter file can be read")
    data = Path(address[5:].decode(errors="surrogateescape")).read_bytes().ljust(8192, b"\0")
    cells = []
    for number in (0, 1):
        magic, sequence, value, checksum = struct.unpack_from("<8sQ128s32s", data, 4096 * number)
        if (magic, sequence % 2, checksum) == (b"SBXCFILE", number,
                                               digest(data[4096 * number:][:144])):
            cells.append((sequence, value))
    if not cells:
        raise Forged("the counter file holds no value")
    return max(cells)[1]
