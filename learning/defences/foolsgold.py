"""FoolsGold (Fung et al., RAID 2020): vehicles whose histories look alike are taken for one attacker."""

import numpy as np

from learning.defences.defence import Hearing, ReadsLastLayer, Verdict
from learning.defences.geometry import cosines


class FoolsGold(ReadsLastLayer):
    def weigh(self, hearing: Hearing) -> Verdict:
        changes = zip(hearing.vehicles, hearing.evidence["last"], strict=True)
        history = {vehicle: hearing.memory.get(vehicle, 0) + change for vehicle, change in changes}
        alike = np.maximum(cosines(np.stack(list(history.values()))), 0)
        np.fill_diagonal(alike, 0)
        most = alike.max(axis=1)
        # Pardoning: resembling an attacker counts for less than the attackers' resemblance to each other.
        alike *= np.minimum(most[:, None] / np.maximum(most, 1e-12), 1)
        unlike = 1 - alike.max(axis=1)
        scaled = np.clip(unlike / max(unlike.max(), 1e-12), 1e-12, 0.99)
        trust = np.clip(np.log(scaled / (1 - scaled)) + 0.5, 0, 1)
        return Verdict(hearing.weights * trust, trust, history)
