"""Named random streams, so that no consumer's draws move another's."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_GLOBAL_GENERATOR = threading.RLock()


def stream(seed: int, *name: str | int) -> np.random.Generator:
    """The generator for one purpose, such as `("batches", vehicle, round)`. The same in every process."""
    digest = hashlib.sha256(repr((seed, *name)).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))


@contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """Borrow PyTorch's one global generator, which layers draw from. Threads take turns with it."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=cards):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[n] for n in cards)):
            generator.manual_seed(seed)
        yield


def torch_state() -> bytes:
    """It changes when anything draws from PyTorch's global generators."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return torch.cat(states).numpy().tobytes()


def torch_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
