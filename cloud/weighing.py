"""From the RSUs' manifests to a weight for each update. This is where an update comes to count once."""

from collections.abc import Mapping

from broker.messages import Manifest
from cloud.quota import Quota


def weigh(manifests: Mapping[str, Manifest], quota: Quota, most_samples: int) -> dict[str, dict[str, float]]:
    """Weights by RSU and vehicle. An update that is held at several RSUs appears at the first by id.

    A claimed sample count is believed from 1 to `most_samples`. Updates beyond the target get zero.
    """
    owners: dict[str, str] = {}
    for rsu in sorted(manifests):
        for vehicle in manifests[rsu].samples:
            owners.setdefault(vehicle, rsu)
    by_arrival = sorted(owners, key=lambda vehicle: (quota.arrived.get(vehicle, len(quota.arrived)), vehicle))
    counted = set(by_arrival if quota.takes_all else by_arrival[: quota.target])
    weights: dict[str, dict[str, float]] = {}
    for vehicle, rsu in sorted(owners.items()):
        samples = min(max(manifests[rsu].samples[vehicle], 1), most_samples)
        weights.setdefault(rsu, {})[vehicle] = float(samples) if vehicle in counted else 0.0
    return weights
