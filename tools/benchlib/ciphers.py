"""Each cipher's speed, alone and through the daemon, against its traits."""

import json
from functools import partial
from pathlib import Path

from . import fio, plots, servers
from .common import (MIB, Options, Sample, choose, distinct, markdown, median, progress, run,
                     scratch, select)
from .steal import undisturbed

TRAITS = ("rounds", "randomized", "expanded", "trusted")
SPEEDS = ("seal", "open", "write", "read")


def listing(options: Options) -> list[Sample]:
    output = run(options.bin / "sb-ctl", "cipher", "list", "--benchmark", "--json")
    return list(json.loads(output)["ciphers"])


def one_cipher(options: Options, directory: Path, cipher: Sample) -> list[Sample]:
    size = options.size or 128 * MIB
    with servers.strongbox(options, directory, size, ["--cipher", cipher["name"]]) as server:
        write, read = (fio.measure(server, job, size) for job in ("first-write", "read"))
    return [{"cipher": cipher["name"], **{trait: cipher[trait] for trait in TRAITS},
             "seal": cipher["seal_bytes_per_second"], "open": cipher["open_bytes_per_second"],
             "write": write["bytes_per_second"], "read": read["bytes_per_second"]}]


def measure(options: Options) -> list[Sample]:
    samples = []
    with scratch(options.memory_dir) as directory:
        for turn in range(options.rounds):
            progress(f"round {turn + 1} of {options.rounds}")
            ciphers = {c["name"]: c for c in undisturbed(options, partial(listing, options))}
            for name in choose(options.jobs, ciphers):
                samples += undisturbed(
                    options, partial(one_cipher, options, directory, ciphers[name]))
    return samples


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
