"""Runs the scripts in docs/examples, and keeps what they print."""

import os

from .common import ROOT, Options, Sample, choose, progress, run

NAMES = ("battery-saver", "sensitive-region", "worn-disk", "panic")


def measure(options: Options) -> list[Sample]:
    env = {**os.environ, "PATH": f"{options.bin}:{os.environ['PATH']}",
           "TMPDIR": str(options.memory_dir)}
    if options.size:
        env["MIB"] = str(options.size >> 20)
    samples = []
    for name in choose(options.jobs, NAMES):
        progress(name)
        samples.append({"example": name,
                        "output": run(ROOT / "docs" / "examples" / f"{name}.sh", env=env)})
    return samples


def table(samples: list[Sample]) -> str:
    return "\n\n".join(f"```\n$ docs/examples/{s['example']}.sh\n{s['output']}```" for s in samples)
