"""FedDiscrete's contribution scores (Zhao et al., 2025), as printed. The manual lists their faults."""

import numpy as np

from learning.defences.defence import Hearing, ReadsLastLayer, Verdict
from learning.defences.geometry import cosines, principal_components, unit


class FedDiscrete(ReadsLastLayer):
    def weigh(self, hearing: Hearing) -> Verdict:
        d = hearing.evidence["last"]
        if len(d) < 3:
            return Verdict(hearing.weights)
        u, s = principal_components(d, 2), principal_components(cosines(d), 2)
        c = np.median(s, axis=0)
        totals = np.array([hearing.memory.get(v, 0.0) for v in hearing.vehicles]) + unit(u) @ unit(c[None])[0]
        shifted = totals - np.quantile(totals, 0.25)
        contribution = np.maximum(shifted / max(shifted.max(), 1e-12), 0)
        return Verdict(
            hearing.weights,
            trust=contribution,
            memory={v: np.array(total) for v, total in zip(hearing.vehicles, totals, strict=True)},
            factors=dict(zip(hearing.vehicles, contribution.tolist(), strict=True)),
        )
