"""From the RSUs' manifests to the updates that may count. This is where an update comes to count once."""

from collections.abc import Mapping

from broker.messages import Manifest
from cloud.jobs import Claim
from cloud.quota import Quota


def settle(
    manifests: Mapping[str, Manifest], quota: Quota, most_samples: int
) -> tuple[dict[str, Claim], dict[str, Claim]]:
    """The claims within the round's target and those beyond it, by vehicle.

    An update that several RSUs hold belongs to the first by address. A claimed sample count is believed
    from 1 to `most_samples`.
    """
    claims: dict[str, Claim] = {}
    for rsu in sorted(manifests):
        for place, (vehicle, samples) in enumerate(sorted(manifests[rsu].samples.items())):
            claims.setdefault(vehicle, Claim(rsu, place, min(max(samples, 1), most_samples)))
    by_arrival = sorted(
        claims.items(), key=lambda item: (quota.arrived.get(item[0], len(quota.arrived)), item[0])
    )
    target = len(claims) if quota.takes_all else quota.target
    return dict(by_arrival[:target]), dict(by_arrival[target:])
