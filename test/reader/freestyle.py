"""Freestyle's receiving side."""

import functools
import struct

from .streams import M, SIGMA, chacha_round, rotl, words

# The least and most rounds, the interval between hashes, and the bits of pepper.
PRESETS = {"fast": (8, 20, 4, 8), "balanced": (12, 28, 2, 10), "secure": (20, 36, 1, 12)}
INIT_BYTES = 56


def mix(a, b, w, x, y, z):
    a = a + w & M
    b = rotl(b ^ a, 16) + x & M
    a = rotl(a ^ b, 12) + y & M
    b = rotl(b ^ a, 8) + z & M
    return rotl(a ^ b, 7), b


def resolve(x, wanted, least, most, interval):
    """Applies rounds to x until the stop that has the hash wanted, and returns it; or None."""
    digest, used = 0, set()
    for number in range(1, most + 1):
        chacha_round(x, number)
        if number >= least and (number - least) % interval == 0:
            a, _ = mix(number, digest, x[3], x[6], x[9], x[12])
            digest = a & 0xFFFF ^ a >> 16
            while (digest // 512, digest % 64) in used:
                digest = digest + 1 & 0xFFFF
            used.add((digest // 512, digest % 64))
            if digest == wanted:
                return number
    return None


def hashes(data):
    return struct.unpack(f"<{len(data) // 2}H", data)


@functools.cache
def initialize(preset, key, nonce, init_hashes):
    """Finds the pepper; returns the working state and the counter's mask."""
    least, most, interval, pepper_bits = PRESETS[preset]
    state = [*SIGMA, *words(key), 0, *words(nonce)]
    state[3] ^= least << 23 | most << 14 | interval << 5 | pepper_bits
    for _ in range(1 << pepper_bits):
        stops = []
        for i, wanted in enumerate(hashes(init_hashes)):
            if not (stop := resolve([*state[:12], i, *state[13:]], wanted, 12, 36, 1)):
                break
            stops.append(stop)
        else:
            masks = [mix(*mix(0, 0, *stops[j:j + 4]), *stops[j + 4:j + 7], stops[j])[0]
                     for j in range(0, 28, 7)]
            return [*(a ^ b for a, b in zip(state, masks[:3])), *state[3:]], masks[3]
        state[3] = state[3] + 1 & M
    raise ValueError("no pepper fits")


def keystream(preset, key, nonce, counter, extra):
    """Yields the words of as many blocks as `extra` has hashes for."""
    state, mask = initialize(preset, key, nonce, extra[:INIT_BYTES])
    for number, wanted in enumerate(hashes(extra[INIT_BYTES:]), counter):
        start = [*state[:12], number, *state[13:]]
        x = [*state[:12], number ^ mask, *state[13:]]
        if not resolve(x, wanted, *PRESETS[preset][:3]):
            raise ValueError("a block's hash does not resolve")
        yield from (a + b & M for a, b in zip(x, start))
