"""Decrypts a volume into a new sparse file. Run it as: PYTHONPATH=test python3 -m reader"""

import argparse
from pathlib import Path

from .volume import Volume

parser = argparse.ArgumentParser(prog="reader", description=__doc__)
parser.add_argument("--key-file", type=Path, required=True)
parser.add_argument("--counter", help="file:PATH, or none to take any authentic commit")
parser.add_argument("--region", type=int, help="by default, the active one")
parser.add_argument("volume")
parser.add_argument("output")
arguments = parser.parse_args()

volume = Volume(arguments.volume, arguments.key_file.read_bytes(), arguments.counter)
region = volume.commit.active if arguments.region is None else arguments.region
with open(arguments.output, "xb") as output:
    output.truncate(volume.commit.regions[region].size)
    for offset, plaintext in volume.read(region):
        output.seek(offset)
        output.write(plaintext)
