"""Keystream generators, from their specifications: plain, slow, and not constant-time.

Each yields 32-bit words without end; take() turns them into bytes.
"""

import itertools
import struct

M = 0xFFFFFFFF
SIGMA = struct.unpack("<4I", b"expand 32-byte k")


def words(data):
    return list(struct.unpack(f"<{len(data) // 4}I", data))


def take(stream, length):
    count = -(-length // 4)
    return struct.pack(f"<{count}I", *itertools.islice(stream, count))[:length]


def xor(left, right):
    return (int.from_bytes(left, "little") ^ int.from_bytes(right, "little")).to_bytes(
        len(left), "little")


def rotl(x, n):
    return (x << n | x >> 32 - n) & M


def rotr(x, n):
    return rotl(x, 32 - n)


def chacha_round(x, number):
    """One round, in place. They are numbered from 1: odd ones take columns, even ones diagonals."""
    shift = 1 - number % 2
    for a in range(4):
        b, c, d = 4 + (a + shift) % 4, 8 + (a + 2 * shift) % 4, 12 + (a + 3 * shift) % 4
        for first, second in ((16, 12), (8, 7)):
            x[a] = x[a] + x[b] & M
            x[d] = rotl(x[d] ^ x[a], first)
            x[c] = x[c] + x[d] & M
            x[b] = rotl(x[b] ^ x[c], second)


def salsa_round(x, number):
    for i in range(4):
        a, b, c, d = (4 * ((i + j) % 4) + i if number % 2 else 4 * i + (i + j) % 4
                      for j in range(4))
        x[b] ^= rotl(x[a] + x[d] & M, 7)
        x[c] ^= rotl(x[b] + x[a] & M, 9)
        x[d] ^= rotl(x[c] + x[b] & M, 13)
        x[a] ^= rotl(x[d] + x[c] & M, 18)


def blocks(state, counter, one_round, rounds):
    while True:
        x = state.copy()
        for number in range(1, rounds + 1):
            one_round(x, number)
        yield from (a + b & M for a, b in zip(x, state))
        state[counter] += 1


def chacha(key, nonce, rounds=20):
    """RFC 8439's layout, with a nonce of 12 bytes, from block 0."""
    return blocks([*SIGMA, *words(key), 0, *words(nonce)], 12, chacha_round, rounds)


def salsa(key, nonce, rounds=20):
    state = [SIGMA[0], *words(key[:16]), SIGMA[1], *words(nonce), 0, 0, SIGMA[2],
             *words(key[16:]), SIGMA[3]]
    return blocks(state, 8, salsa_round, rounds)


def hc_expand(w, length):
    while len(w) < length:
        x, y = w[-2], w[-15]
        w.append((rotr(x, 17) ^ rotr(x, 19) ^ x >> 10) + w[-7] +
                 (rotr(y, 7) ^ rotr(y, 18) ^ y >> 3) + w[-16] + len(w) & M)
    return w


def hc128(key, iv):
    w = hc_expand(words(key + key + iv + iv), 1280)
    p, q = w[256:768], w[768:]
    for step in itertools.count():
        j = step % 512
        table, other, rotate = (p, q, rotr) if step % 1024 < 512 else (q, p, rotl)
        table[j] = table[j] + (rotate(table[j - 3], 10) ^ rotate(table[j - 511], 23)) + \
            rotate(table[j - 10], 8) & M
        x = table[j - 12]
        output = other[x & 255] + other[256 + (x >> 16 & 255)] & M ^ table[j]
        if step < 1024:
            table[j] = output
        else:
            yield output


def hc256(key, iv):
    w = hc_expand(words(key + iv), 2560)
    p, q = w[512:1536], w[1536:]
    for step in itertools.count():
        j = step % 1024
        table, other = (p, q) if step % 2048 < 1024 else (q, p)
        x, y = table[j - 3], table[j - 1023]
        table[j] = table[j] + table[j - 10] + (rotr(x, 10) ^ rotr(y, 23)) + \
            other[(x ^ y) % 1024] & M
        if step >= 4096:
            yield sum(other[256 * i + (table[j - 12] >> 8 * i & 255)]
                      for i in range(4)) & M ^ table[j]


def rabbit(key, iv):
    """RFC 4503, with key, IV and output in little-endian order, as in eSTREAM."""
    k = struct.unpack("<8H", key) * 2
    x = [k[j + 5] << 16 | k[j + 4] if j % 2 else k[j + 1] << 16 | k[j] for j in range(8)]
    c = [k[j] << 16 | k[j + 1] if j % 2 else k[j + 4] << 16 | k[j + 5] for j in range(8)]
    carry = 0

    def advance(times):
        nonlocal carry
        for _ in range(times):
            for j in range(8):
                carry, c[j] = divmod(
                    c[j] + (0x4D34D34D, 0xD34D34D3, 0x34D34D34)[j % 3] + carry, 1 << 32)
            squares = [(a + b & M) ** 2 for a, b in zip(x, c)]
            g = [(square ^ square >> 32) & M for square in squares]
            x[:] = (g[j] + (rotl(g[j - 1], 8) + g[j - 2] if j % 2 else
                            rotl(g[j - 1], 16) + rotl(g[j - 2], 16)) & M for j in range(8))

    advance(4)
    v = struct.unpack("<4H", iv)
    spread = (v[1] << 16 | v[0], v[3] << 16 | v[1], v[3] << 16 | v[2], v[2] << 16 | v[0])
    c[:] = [c[j] ^ x[j - 4] ^ spread[j % 4] for j in range(8)]
    advance(4)
    while True:
        advance(1)
        yield from ((x[j] ^ x[j - 3] >> 16 ^ x[j - 5] << 16) & M for j in (0, 2, 4, 6))


SERPENT_BOXES = ("38f1a65bed42709c", "fc27905a1be86d34", "86793cafd1e40b52", "0fb8c963d124a75e",
                 "1f83c0b6254a9e7d", "f52b4a9c03e8d671", "72c5846be91fd3a0", "1df0e82b74ca9356")


def serpent_box(number, x):
    """Applies an S-box to each of the 32 columns of four words."""
    y = [0] * 4
    for value, digit in enumerate(SERPENT_BOXES[number % 8]):
        columns = M
        for bit in range(4):
            columns &= x[bit] if value >> bit & 1 else ~x[bit]
        for bit in range(4):
            y[bit] |= columns * (int(digit, 16) >> bit & 1)
    return y


def serpent_mix(a, b, c, d):
    a, c = rotl(a, 13), rotl(c, 3)
    b, d = rotl(b ^ a ^ c, 1), rotl(d ^ c ^ a << 3 & M, 7)
    return [rotl(a ^ b ^ d, 5), b, rotl(c ^ d ^ b << 7 & M, 22), d]


def serpent24(key, block):
    """The state after each of 24 rounds; the last has the 25th subkey added."""
    w = words(key)
    for i in range(100):
        w.append(rotl(w[-8] ^ w[-5] ^ w[-3] ^ w[-1] ^ 0x9E3779B9 ^ i, 11))
    subkeys = [serpent_box(3 - i, w[8 + 4 * i:12 + 4 * i]) for i in range(25)]
    states = [words(block)]
    for i in range(24):
        states.append(serpent_mix(*serpent_box(i, [a ^ b for a, b in zip(states[i], subkeys[i])])))
    states[24] = [a ^ b for a, b in zip(states[24], subkeys[24])]
    return states


def alpha_table(exponents):
    """For each byte, its products with four powers of the generator of Sosemanuk's GF(256)."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] << 1 ^ (0x1A9 if powers[-1] & 0x80 else 0))
    return {0: 0} | {byte: int.from_bytes(bytes(powers[(log + e) % 255] for e in exponents), "big")
                     for log, byte in enumerate(powers)}


TIMES_ALPHA, OVER_ALPHA = alpha_table((23, 245, 48, 239)), alpha_table((16, 39, 6, 64))


def sosemanuk(key, iv):
    """With a key of 32 bytes."""
    y = serpent24(key, iv)
    s = [*reversed(y[24]), y[18][1], y[18][3], *reversed(y[12])]
    r1, r2 = y[18][0], y[18][2]
    while True:
        f, dropped = [], s[:4]
        for _ in range(4):
            r1, r2 = r2 + (s[1] ^ s[8] * (r1 & 1)) & M, rotl(r1 * 0x54655307 & M, 7)
            f.append(s[9] + r1 & M ^ r2)
            s = [*s[1:], s[9] ^ s[3] >> 8 ^ OVER_ALPHA[s[3] & 255] ^
                 s[0] << 8 & M ^ TIMES_ALPHA[s[0] >> 24]]
        yield from (a ^ b for a, b in zip(serpent_box(2, f), dropped))
