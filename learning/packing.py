"""How models and updates travel on the road: whole, or as changes, and in how many bits."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np

from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.settings import TrainingSettings

Compression: TypeAlias = Literal["none", "float16", "8-bit"]
SCALE = "/scale"


class Packing:
    """With no `changes`, everything travels as it is.

    Otherwise an update holds the change of those arrays, which can be added to any model: to the cloud's
    exact one though the vehicle had it rounded, and to a later one. Matrices and kernels are compressed.
    """

    def __init__(self, compression: Compression = "none", changes: frozenset[str] = frozenset()) -> None:
        self.compression, self.changes = compression, changes

    def pack(self, arrays: Arrays) -> Arrays:
        """Each row is scaled by its largest value, so none overflows or is lost beside a larger row."""
        if self.compression == "none":
            return arrays
        packed = dict(arrays)
        for name, array in arrays.items():
            if name in self.changes and array.ndim > 1:
                top = 127 if self.compression == "8-bit" else 1
                scale = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True, initial=0) / top
                with np.errstate(all="ignore"):
                    levels = array / np.where(scale > 0, scale, 1)
                    packed[name] = levels.astype(np.float16) if top == 1 else np.rint(levels).astype(np.int8)
                packed[name + SCALE] = scale
        return packed

    def unpack(self, packed: Arrays) -> Arrays:
        return packed if self.compression == "none" else dict(_Unpacking(packed, {}))

    def pack_update(self, start: Arrays, update: Arrays) -> Arrays:
        if not self.changes:
            return update
        with np.errstate(all="ignore"):
            return self.pack(
                {**update, **{name: np.asarray(update[name] - start[name]) for name in self.changes}}
            )

    def unpack_update(self, base: Arrays, packed: Arrays) -> Arrays:
        return dict(self.unpacking(base, packed)) if self.changes else packed

    def unpacking(self, base: Arrays, packed: Arrays) -> Arrays:
        """The same, but an array is unpacked when it is read, so an RSU's many updates never are at once."""
        return _Unpacking(packed, {name: base[name] for name in self.changes}) if self.changes else packed

    def moved(self, base: Arrays, start: Arrays, goal: Arrays, share: float = 1.0) -> Arrays:
        """`base`, moved by a share of the way from `start` to `goal`."""
        if base is start and share == 1:
            return goal

        def one(name: str) -> Array:
            return np.asarray(base[name] + share * (goal[name] - start[name]), base[name].dtype)

        return {name: one(name) if name in self.changes else array for name, array in goal.items()}


class _Unpacking(Mapping[str, Array]):
    def __init__(self, packed: Arrays, base: Arrays) -> None:
        self._packed, self._base = packed, base
        self._is_scaled = dict.fromkeys((name for name in packed if not name.endswith(SCALE)), False)
        self._is_scaled |= {name.removesuffix(SCALE): True for name in packed if name.endswith(SCALE)}

    def __getitem__(self, name: str) -> Array:
        array = self._packed[name]
        with np.errstate(all="ignore"):
            if self._is_scaled[name]:
                array = array * self._packed[name + SCALE]
            return np.asarray(self._base[name] + array) if name in self._base else array

    def __iter__(self) -> Iterator[str]:
        return iter(self._is_scaled)

    def __len__(self) -> int:
        return len(self._is_scaled)


def averages_weights(algorithm: Algorithm) -> bool:
    """A local step or a partial of the user's own may send anything in a model's shape, so it has to say."""
    kind = type(algorithm)
    return kind.sends_weights or (kind.local_steps, kind.partial) == (FedAvg.local_steps, FedAvg.partial)


def build_packing(algorithm: Algorithm, training: TrainingSettings) -> Packing:
    compression = training.compression or "none"
    if compression == "none" and not training.is_async:
        return Packing()
    if not averages_weights(algorithm):
        raise InputError(
            f"{'Asynchronous aggregation' if training.is_async else 'training.compression'} needs updates "
            f"that are a model's weights, as those of fedavg are. Those of {training.algorithm} are not, "
            "or it does not say so with sends_weights = True."
        )
    trained = {
        name
        for name, weight in algorithm.trainer.model.named_parameters(remove_duplicate=False)
        if weight.requires_grad
    }
    return Packing(compression, frozenset(trained & algorithm.initial_state().keys()))
