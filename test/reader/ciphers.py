"""Opens one flake under any cipher, as docs/ciphers.md says."""

import itertools
import struct

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305
from cryptography.hazmat.primitives.poly1305 import Poly1305

from . import freestyle, streams

NAMES = ("chacha20", "chacha12", "chacha8", "salsa20", "salsa12", "salsa8", "hc128", "hc256",
         "rabbit", "sosemanuk", "aes-256-ctr", "aes-256-xts", "aes-256-gcm", "freestyle-fast",
         "freestyle-balanced", "freestyle-secure")
AEADS = {"chacha20": ChaCha20Poly1305, "aes-256-gcm": AESGCM}


class Forged(Exception):
    """Something does not authenticate."""


def nonce(index, length):
    return index.to_bytes(length, "little")


def block(key, index):
    return streams.take(streams.chacha(key, nonce(index, 12)), 64)


def keystream(name, s, index, extra):
    if name.startswith("chacha"):
        return itertools.islice(streams.chacha(s[:32], nonce(index, 12), int(name[6:])), 16, None)
    if name.startswith("salsa"):
        return streams.salsa(s[:32], nonce(index, 8), int(name[5:]))
    if name.startswith("freestyle"):
        return freestyle.keystream(name[10:], s[:32], bytes(12), 64 * index, extra)
    key_bytes, iv_bytes = {"hc128": (16, 16), "hc256": (32, 32), "rabbit": (16, 8),
                           "sosemanuk": (32, 16)}[name]
    return getattr(streams, name)(s[:key_bytes], nonce(index, iv_bytes))


def decrypt(name, s, index, ciphertext, extra):
    if name == "aes-256-ctr":
        aes = Cipher(algorithms.AES(s[:32]), modes.CTR(nonce(index, 16)))
    elif name == "aes-256-xts":
        aes = Cipher(algorithms.AES(s), modes.XTS(nonce(index, 16)))
    else:
        return streams.xor(ciphertext,
                           streams.take(keystream(name, s, index, extra), len(ciphertext)))
    return aes.decryptor().update(ciphertext)


def unseal(name, key, index, ciphertext, tag, extra=b""):
    """Returns the plaintext, or raises Forged. Only Freestyle looks at `extra`."""
    if not name.startswith("freestyle"):
        extra = b""
    try:
        if name in AEADS:
            return AEADS[name](key).decrypt(nonce(index, 12), ciphertext + tag, None)
        Poly1305.verify_tag(block(key, index)[:32], extra + bytes(-len(extra) % 16) + ciphertext +
                            struct.pack("<QQ", len(extra), len(ciphertext)), tag)
    except (InvalidTag, InvalidSignature):
        raise Forged(f"a tag of {name} does not match") from None
    return decrypt(name, block(key, 256), index, ciphertext, extra)
