"""Hashes that are the same in every process. Samples depend on them, so they never change."""

import hashlib
import json
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def text_id(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def id_hashes(text_ids: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(text_ids), dtype="<u8")[::2]


def seeded_hashes(seed: int, names: Iterable[str]) -> Hashes:
    return id_hashes(text_id(f"{seed}\n{name}") for name in names)


def mix(values: Hashes) -> Hashes:
    """The SplitMix64 finaliser: a one-to-one map under which near inputs look independent."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniforms(hashes: Hashes) -> NDArray[np.float64]:
    """From 0 up to 1."""
    return (hashes >> np.uint64(11)) / 2**53


def word_shards(words: Iterable[str], shards: int) -> NDArray[np.int64]:
    return np.array([zlib.crc32(word.encode()) % shards for word in words], dtype=np.int64)


def text_buckets(text_ids: Iterable[bytes], buckets: int) -> NDArray[np.int64]:
    return (id_hashes(text_ids) % np.uint64(buckets)).astype(np.int64)


def fingerprint(value: object) -> str:
    """A digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
