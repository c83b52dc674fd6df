"""Repeats a measurement that a virtual machine's host disturbed, whatever its result was."""

from collections.abc import Callable
from pathlib import Path

from .common import Options, Sample, progress

TOLERATED = 0.05


def ticks() -> tuple[int, int]:
    """The processors' time so far, and the part of it that the host gave to others."""
    fields = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return sum(fields), fields[-1]


def undisturbed(options: Options, measure: Callable[[], list[Sample]]) -> list[Sample]:
    """The samples of the first try that lost little time to the host, or of the least disturbed."""
    tries: list[tuple[float, list[Sample]]] = []
    while len(tries) < options.tries and (not tries or tries[-1][0] > TOLERATED):
        if tries:
            progress(f"again: the host took {tries[-1][0]:.0%} of the processors' time")
        before = ticks()
        samples = measure()
        total, stolen = (now - then for now, then in zip(ticks(), before))
        tries.append((stolen / max(total, 1), samples))
    share, samples = min(tries, key=lambda one: one[0])
    return [{**sample, "stolen": round(share, 3)} for sample in samples]
