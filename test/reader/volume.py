"""Finds a volume's current commit, walks its tree, and opens its flakes."""

import collections
import os
import struct
from dataclasses import dataclass

from . import records
from .ciphers import NAMES, Forged, unseal
from .records import Commit, kdf

KIB, MIB, BLOCK = 1 << 10, 1 << 20, 4096
CLEAN, AT_HOME, PARKED, LOST = range(4)
WRITTEN, TWIN, JOURNAL, PARKED_BELOW, LOST_BELOW = 1, 2, 4, 32, 64


class Rollback(Exception):
    """The counter vouches for no record of the volume."""


class Lost(Exception):
    """A repair gave this data up."""


class Layout:
    def __init__(self, header):
        self.spares = header.spares
        self.leaf_flakes, self.leaves, self.uppers = {32: (128, 64, 16),
                                                      256: (16, 512, 32)}[header.record_bytes]
        self.page_bytes = 2 * (self.uppers + self.leaves) * BLOCK

    def group(self, number):
        return (2 + self.spares) * MIB + number * (self.page_bytes + 32 * MIB)

    def slot(self, number):
        if number < self.spares:
            return (2 + number) * MIB
        group, within = divmod(number - self.spares, 32)
        return self.group(group) + self.page_bytes + within * MIB

    def copies(self, level, index, twin):
        start = self.group(index * 64 ** level // self.leaves)
        if level == 0:
            return [start + (self.uppers + twin * self.leaves + index % self.leaves) * BLOCK]
        lowest = self.leaves // 64
        position = index % lowest if level == 1 else lowest + level - 2
        return [start + (copy * (self.uppers + 2 * self.leaves) + 2 * position + twin) * BLOCK
                for copy in (0, 1)]

    def top(self, nuggets):
        level, pages = 0, nuggets * 256 // self.leaf_flakes
        while pages > 32:
            level, pages = level + 1, -(-pages // 64)
        return level


@dataclass
class Page:
    level: int
    index: int
    tag: bytes
    keycount: bytes
    flags: int
    home: int
    flakes: range


@dataclass
class Flake:
    number: int
    state: int
    journal: bool
    cipher: str
    keycount: bytes
    tag: bytes
    extra: bytes
    position: int  # on the store


class Volume:
    """`counter` is an address that replaces the volume's own; "none" makes it a rescue."""

    def __init__(self, path, passphrase, counter=None):
        self.file = open(path, "rb", buffering=0)
        self.header, self.master = records.unlock([self.load(0), self.load(MIB)], passphrase)
        self.layout = Layout(self.header)
        self.tree_key = kdf(self.master, "tree", self.header.uuid)
        self.unfinished = []  # the versions that were dropped
        self.find_commit(counter and os.fsencode(counter))

    def load(self, offset, length=BLOCK):
        data = os.pread(self.file.fileno(), length, offset)
        if len(data) < length:
            raise OSError("the store is cut short")
        return data

    def find_commit(self, address):
        found = [Commit.authentic(self.load(copy * MIB + place * KIB, 3 * BLOCK), self.master)
                 for copy in (0, 1) for place in (64, 128)]
        commits = sorted({c.hash: c for c in found if c}.values(), key=lambda c: -c.version)
        if not commits:
            raise Forged("no commit record is authentic")
        value = records.read_counter(address or commits[0].counter)
        commits = [c for c in commits if value in (None, c.base, c.counter_value(self.master))]
        if not commits:
            raise Rollback
        for self.commit in commits:
            if value == self.commit.counter_value(self.master) or \
                    self.load(192 * KIB, 72) == self.commit.finished_mark(self.master) or \
                    self.journal_holds():
                return
            self.unfinished.append(self.commit.version)
        raise Forged("no commit finished")

    def journal_holds(self):
        try:
            for page, content in self.walk(lambda page: page.flags & JOURNAL, every_copy=True):
                for flake in self.flakes_of(page, content):
                    if flake.journal and flake.state in (AT_HOME, PARKED) and \
                            not self.region_of(flake.number).destroyed:
                        self.open_flake(flake)
        except Forged:
            return False
        return True

    def pages_in(self, content, level, first):
        span = 64 ** level * self.layout.leaf_flakes
        return [Page(level, i, *fields, range(i * span, (i + 1) * span))
                for i, fields in enumerate(struct.iter_unpack("<16s12sB3xI28x", content), first)]

    def open_page(self, page, every_copy):
        key = kdf(self.tree_key, "page", struct.pack("<IQ", page.level, page.index) + page.keycount)
        content = None
        for offset in self.layout.copies(page.level, page.index, bool(page.flags & TWIN)):
            try:
                content = unseal("chacha20", key, 0, self.load(offset), page.tag)
            except Forged:
                if every_copy:
                    raise
        if content is None:
            raise Forged(f"page {page.index} of level {page.level} does not authenticate")
        return content

    def walk(self, wanted, every_copy=False, pages=None):
        """Yields each wanted page that is not all zeros, in order, and its content if not lost."""
        if pages is None:
            pages = self.pages_in(self.commit.root, self.layout.top(self.commit.nuggets), 0)
        for page in filter(wanted, pages):
            if page.flags & LOST_BELOW:
                yield page, None
            elif page.flags & WRITTEN:
                content = self.open_page(page, every_copy)
                yield page, content
                if page.level:
                    yield from self.walk(wanted, every_copy,
                                         self.pages_in(content, page.level - 1, 64 * page.index))

    def home_of(self, leaf):
        return leaf.home - 1 if leaf.home else self.layout.spares + leaf.flakes[0] // 256

    def flakes_of(self, page, content):
        """The flakes of a leaf that are not clean."""
        size = self.header.record_bytes
        for i, number in enumerate(page.flakes if content and page.level == 0 else ()):
            record = content[i * size:(i + 1) * size]
            tag, keycount, flags, cipher, block, spare = struct.unpack_from("<16s12s4B", record)
            slot = self.commit.spare_slots[spare]
            if flags & 3 != PARKED:
                slot, block = self.home_of(page), number % 256
            if flags & 3 != CLEAN:
                yield Flake(number, flags & 3, bool(flags & JOURNAL), NAMES[cipher], keycount, tag,
                            record[32:216], self.layout.slot(slot) + block * BLOCK)

    def flakes(self, numbers):
        """Those in a range that are not clean."""
        for page, content in self.walk(
                lambda page: page.flakes.start < numbers.stop and numbers.start < page.flakes.stop):
            if content is None:
                raise Lost(page)
            yield from (flake for flake in self.flakes_of(page, content) if flake.number in numbers)

    def region_of(self, number):
        return next(region for region in self.commit.regions if number in region.flakes)

    def open_flake(self, flake):
        if flake.state == LOST:
            raise Lost(flake)
        region = self.region_of(flake.number)
        region_key = records.unwrap(kdf(self.master, "wrap", self.header.uuid), region.wrapped_key,
                                    bytes([region.number]))
        nugget, index = divmod(flake.number, 256)
        key = kdf(region_key, "flake",
                  struct.pack("<QI", nugget, NAMES.index(flake.cipher)) + flake.keycount)
        return unseal(flake.cipher, key, index, self.load(flake.position), flake.tag, flake.extra)

    def read(self, region=None, part=slice(None)):
        """Yields the offset and plaintext of each flake of a disk that is not clean."""
        numbers = self.commit.regions[self.commit.active if region is None else region].flakes
        for flake in self.flakes(numbers[part]):
            yield (flake.number - numbers.start) * BLOCK, self.open_flake(flake)

    def audit(self):
        """Asserts what the format promises of an undamaged volume but no read depends on."""
        homes, flakes = {}, []
        pages = list(self.walk(lambda page: True, every_copy=True))
        for page, content in pages:
            flakes += self.flakes_of(page, content)
            if page.level == 0:
                home = self.home_of(page)
                assert homes.setdefault(page.flakes[0] // 256, home) == home
        parked = [flake.number for flake in flakes if flake.state == PARKED]
        for page, _ in pages:
            assert bool(page.flags & PARKED_BELOW) == any(n in page.flakes for n in parked)
        slots = [*homes.values(), *self.commit.spare_slots[:self.layout.spares]]
        assert len(set(slots)) == len(slots)
        assert len({flake.position for flake in flakes}) == len(flakes)
        first = 0
        for region in self.commit.regions:
            assert region.first_nugget == first
            first += -(-region.size // MIB)
            if region.destroyed:
                assert not any(region.wrapped_key)
            else:
                assert region.flakes_by_cipher == collections.Counter(
                    flake.cipher for flake in flakes if flake.number in region.flakes)
        self.load(self.layout.slot(self.layout.spares + first - 1) + MIB - BLOCK)
