"""Runs the scripts in docs/examples, and keeps what they print."""

import os
from functools import partial

from .common import ROOT, Options, Sample, choose, progress, run
from .steal import undisturbed

NAMES = ("battery-saver", "sensitive-region", "worn-disk", "panic")


def one_example(options: Options, name: str) -> list[Sample]:
    env = {**os.environ, "PATH": f"{options.bin}:{os.environ['PATH']}",
           "TMPDIR": str(options.memory_dir)}
    if options.size:
        env["MIB"] = str(options.size >> 20)
    progress(name)
    return [{"example": name, "output": run(ROOT / "docs" / "examples" / f"{name}.sh", env=env)}]


def measure(options: Options) -> list[Sample]:
    return [sample for name in choose(options.jobs, NAMES)
            for sample in undisturbed(options, partial(one_example, options, name))]


def table(samples: list[Sample]) -> str:
    return "\n\n".join(f"```\n$ docs/examples/{s['example']}.sh\n{s['output']}```" for s in samples)
