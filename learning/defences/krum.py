"""Multi-Krum (Blanchard et al., NeurIPS 2017): keep the updates that lie closest to their neighbours."""

import numpy as np

from learning.defences.defence import Hearing, ReadsWholeUpdate, Verdict
from learning.defences.geometry import products


class MultiKrum(ReadsWholeUpdate):
    def weigh(self, hearing: Hearing) -> Verdict:
        updates = hearing.evidence["whole"]
        count, dropped = len(updates), int(self.settings.trim * len(updates))
        if count - dropped - 2 < 1:
            return Verdict(hearing.weights)
        alike = products(updates)
        distances = np.diag(alike)[:, None] + np.diag(alike) - 2 * alike
        # The first of each sorted row is the update's distance from itself.
        scores = np.sort(distances, axis=1)[:, 1 : count - dropped - 1].sum(axis=1)
        trust = np.zeros(count)
        trust[np.argsort(scores, kind="stable")[: count - dropped]] = 1
        return Verdict(hearing.weights * trust, trust)
