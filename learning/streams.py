"""Named random streams, so that no consumer's draws move another's."""

import hashlib

import numpy as np


def stream(seed: int, *name: str | int) -> np.random.Generator:
    """The generator for one purpose, such as `("batches", vehicle, round)`. The same in every process."""
    digest = hashlib.sha256(repr((seed, *name)).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))


def torch_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
