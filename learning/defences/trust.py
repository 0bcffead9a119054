"""Trust that binds: the cloud weights each vote by what the update shows and by its vehicle's record.

Two tests feed it, one for mislabelling and one for shouting. The cloud then holds each RSU's partial to
the evidence in that RSU's manifest.
"""

import numpy as np

from learning.arrays import Array, Arrays
from learning.defences.defence import Defence, Hearing, Verdict
from learning.defences.flipping import flips, mislabelling, suspect_pairs
from learning.defences.geometry import lengths

FLEET_MEMORY = 0.75
LOUD = 2.0
"""An update may be this many times the usual size in each layer before it loses weight."""
LARGEST_ALLOWANCE = 4.0
SIZE_GROWTH = 1.5
NEWCOMER = 0.25
"""The suspicion that a vehicle starts with. Only a clean record lowers it."""
LEAST_TRUST = 0.02


def _with_floor(sizes: Array) -> Array:
    """A layer that hardly moves must not make every small change of it look large."""
    return np.asarray(sizes + 0.1 * sizes.mean() + 1e-12)


def _without_a_majority(hearing: Hearing) -> Array:
    """The plain weights, with no RSU among three or more over half, whatever its manifest lists."""
    _, rsu = np.unique(hearing.rsus, return_inverse=True)
    totals = np.bincount(rsu, hearing.weights)
    scale = np.minimum((totals.sum() - totals) / totals, 1) if len(totals) >= 3 else np.ones(len(totals))
    return np.asarray(hearing.weights * scale[rsu])


class Trust(Defence):
    def evidence(self, state: Arrays, update: Arrays) -> Arrays:
        """The last layer's change, and the root-mean-square change of every layer."""
        change = self.tools.change(state, update)
        last = change[self.tools.last_layer]
        sizes = [np.linalg.norm(layer.ravel()) / np.sqrt(layer.size) for layer in change.values()]
        return {"last": last.reshape(len(last), -1), "sizes": np.array(sizes, np.float32)}

    def weigh(self, hearing: Hearing) -> Verdict:
        # The fleet's own entries are named so that no vehicle's address can clash with them.
        memory: dict[str, Array] = {}
        suspicion = np.maximum(self._shouting(hearing, memory), self._mislabelling(hearing, memory))
        record = np.array([hearing.memory.get(vehicle, NEWCOMER) for vehicle in hearing.vehicles])
        trust = (1 - suspicion) * (1 - record) ** 2
        trust[trust < LEAST_TRUST] = 0
        memory |= {v: np.array(r) for v, r in zip(hearing.vehicles, (record + suspicion) / 2, strict=True)}
        return Verdict(_without_a_majority(hearing) * trust, trust, memory)

    def _shouting(self, hearing: Hearing, memory: dict[str, Array]) -> Array:
        """Weight falls faster than size grows, so a louder update has less pull, not more."""
        # More records mean more steps, and so honestly a larger change.
        allowance = np.clip(hearing.samples / np.median(hearing.samples), 1, LARGEST_ALLOWANCE)
        sizes = hearing.evidence["sizes"] / allowance[:, None]
        # The usual size may fall at once but grows slowly, so one round's majority cannot raise it.
        ceiling = SIZE_GROWTH * hearing.memory.get("sizes", np.array(np.inf))
        memory["sizes"] = np.minimum(_with_floor(np.median(sizes, axis=0)), ceiling)
        return np.asarray(1 - (LOUD / np.maximum((sizes / memory["sizes"]).max(axis=1), LOUD)) ** 3)

    def _mislabelling(self, hearing: Hearing, memory: dict[str, Array]) -> Array:
        def smoothed(name: str, now: Array) -> Array:
            memory[name] = FLEET_MEMORY * hearing.memory.get(name, now) + (1 - FLEET_MEMORY) * now
            return memory[name]

        changes = hearing.evidence["last"]
        last_layer = self.tools.model_weights(hearing.task.state)[self.tools.last_layer]
        last_layer = last_layer.reshape(len(last_layer), -1).astype(np.float64)
        own = flips(changes, last_layer) / (np.median(lengths(lengths(changes))) + 1e-12)
        # Capped, so that one huge update cannot set the bar for all the others.
        fleet = smoothed("flips", np.minimum(own, 1).mean(axis=0))
        mistaken = smoothed("mistaken", self.tools.beliefs(hearing.task.state).T)
        memory["suspect"] = suspect_pairs(fleet, mistaken, hearing.memory.get("suspect", 0 * fleet))
        return mislabelling(own, fleet, memory["suspect"])

    def objection(self, state: Arrays, partial: Arrays, evidence: Arrays, weights: Array) -> str | None:
        """A mean is no larger than its parts, and its last layer can be worked out from the manifest."""
        own = self.evidence(state, partial)
        if (own["sizes"] > 1.5 * _with_floor(np.average(evidence["sizes"], axis=0, weights=weights))).any():
            return "larger than the updates behind it"
        expected = np.einsum("i,i...->...", weights / weights.sum(), evidence["last"])
        typical = np.average(lengths(lengths(evidence["last"])), weights=weights)
        if np.linalg.norm(own["last"] - expected) > typical + 1e-6:
            return "its last layer is not that of the updates behind it"
        return None
