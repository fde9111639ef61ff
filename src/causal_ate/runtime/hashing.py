"""Hashes that are the same in every process. Samples depend on them, so they must never change."""

import hashlib
import json
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def text_id(text: str) -> bytes:
    """Return the 16-byte hash by which a text is identified in every stored file."""
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def id_hashes(text_ids: Iterable[bytes]) -> Hashes:
    """Return a 64-bit integer for each text id, which is made of its first eight bytes."""
    return np.frombuffer(b"".join(text_ids), dtype="<u8")[::2]


def seeded_hashes(seed: int, names: Iterable[str]) -> Hashes:
    """Return a 64-bit hash of each name, which also depends on `seed`."""
    return id_hashes(text_id(f"{seed}\n{name}") for name in names)


def mix(values: Hashes) -> Hashes:
    """Scramble 64-bit integers, so that similar inputs give outputs that look independent.

    This is the finaliser of SplitMix64, which is one-to-one.
    """
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniforms(hashes: Hashes) -> NDArray[np.float64]:
    """Convert 64-bit hashes into floats that are uniform from 0 up to, but not including, 1."""
    # A float64 holds 53 bits exactly, so the lowest 11 are dropped.
    return (hashes >> np.uint64(11)) / 2**53


def word_shards(words: Iterable[str], shards: int) -> NDArray[np.int64]:
    """Return the index of the shard that each word hashes to, out of `shards` shards."""
    return np.array([zlib.crc32(word.encode()) % shards for word in words], dtype=np.int64)


def text_buckets(text_ids: Iterable[bytes], buckets: int) -> NDArray[np.int64]:
    """Return the index of the bucket that each text id hashes to, out of `buckets` buckets."""
    return (id_hashes(text_ids) % np.uint64(buckets)).astype(np.int64)


def fingerprint(value: object) -> str:
    """Return a hash, in 32 hexadecimal digits, of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
