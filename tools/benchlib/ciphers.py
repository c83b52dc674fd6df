"""Each cipher's speed, alone and through the daemon, against its traits."""

import json
from collections.abc import Iterator
from pathlib import Path

from . import fio, plots, servers
from .common import (MIB, Options, Sample, choose, distinct, markdown, median, progress, run,
                     scratch, select)

TRAITS = ("rounds", "randomized", "expanded", "trusted")
SPEEDS = ("seal", "open", "write", "read")


def one_round(options: Options, directory: Path) -> Iterator[Sample]:
    size = options.size or 128 * MIB
    listing = json.loads(run(options.bin / "sb-ctl", "cipher", "list", "--benchmark", "--json"))
    ciphers = {cipher["name"]: cipher for cipher in listing["ciphers"]}
    for name in choose(options.jobs, ciphers):
        progress(name)
        with servers.strongbox(options, directory, size, ["--cipher", name]) as server:
            write, read = (fio.measure(server, job, size) for job in ("first-write", "read"))
        yield {"cipher": name, **{trait: ciphers[name][trait] for trait in TRAITS},
               "seal": ciphers[name]["seal_bytes_per_second"],
               "open": ciphers[name]["open_bytes_per_second"],
               "write": write["bytes_per_second"], "read": read["bytes_per_second"]}


def measure(options: Options) -> list[Sample]:
    with scratch(options.memory_dir) as directory:
        return [sample for _ in range(options.rounds) for sample in one_round(options, directory)]


def table(samples: list[Sample]) -> str:
    rows = []
    for name in distinct(samples, "cipher"):
        traits = select(samples, cipher=name)[0]
        rows.append([name, f"{traits['rounds']:.2f}",
                     *("yes" if traits[trait] else "no" for trait in ("randomized", "expanded")),
                     *(f"{median(samples, field, cipher=name) / 1e6:.0f}" for field in SPEEDS)])
    return markdown(["cipher", "rounds", "randomized", "expanded",
                     *(f"{field}, MB/s" for field in SPEEDS)], rows)


def plot(samples: list[Sample], path: Path) -> None:
    series: dict[str, dict[str, tuple[float, float]]] = {}
    for sample in samples:
        kind = ", ".join(trait for trait in TRAITS[1:] if sample[trait]) or "for research"
        series.setdefault(kind, {})[sample["cipher"]] = (
            sample["rounds"], median(samples, "open", cipher=sample["cipher"]) / 1e6)
    plots.scatter(path, "rounds, relative to the family's standard",
                  "MB/s authenticated and decrypted, one core", series)
