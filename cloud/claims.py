"""From the RSUs' manifests to the updates that may count. This is where an update comes to count once."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from broker.messages import Manifest, Note, Spent, Status
from broker.records import Refusal, UpdateSeen
from broker.topics import role_of
from cloud.jobs import Claim, Conclude, Conclusion
from cloud.quota import Quota


@dataclass
class Claims:
    grace: int = 0
    """For how many more rounds than its own an update counts."""
    settled: dict[int, set[str]] = field(default_factory=dict)
    """Whose updates have been judged, for each round that can still be claimed for."""

    def settle(
        self, manifests: Mapping[str, Manifest], quota: Quota
    ) -> tuple[dict[str, Claim], list[tuple[str, Claim]]]:
        """The claims that the round takes, by vehicle, and those beyond its target or a vehicle's first.

        An update that several RSUs hold belongs to the first by address.
        """
        window = range(quota.round - self.grace, quota.round + 1)
        self.settled = {round: self.settled.get(round, set()) for round in window}
        distinct: dict[tuple[str, tuple[int, int]], Claim] = {}
        for rsu, manifest in sorted(manifests.items()):
            for place, (vehicle, samples) in enumerate(sorted(manifest.samples.items())):
                step = manifest.steps.get(vehicle, (quota.round, 0))
                if step[0] in window and vehicle not in self.settled[step[0]]:
                    distinct.setdefault((vehicle, step), Claim(rsu, place, samples, step))
        taken, surplus = dict[str, Claim](), []
        for vehicle, step in sorted(
            distinct, key=lambda key: (quota.arrived.get(key[0], len(quota.arrived)), key)
        ):
            self.settled[step[0]].add(vehicle)
            if vehicle in taken or (len(taken) >= quota.target and not quota.keeps_surplus):
                surplus.append((vehicle, distinct[vehicle, step]))
            else:
                taken[vehicle] = distinct[vehicle, step]
        return taken, surplus


def impossibility(rsu: str, note: Note, holders: frozenset[str], edge_rounds: int) -> str | None:
    """Why no honest RSU could have sent this note, if that is so."""
    named: Iterable[str] = ()
    match note:
        case Status(_, attached, waiting, busy, _, named, leaving):
            # A place may be counted beside the vehicle that takes it.
            if max(attached, waiting, leaving, busy / 2) > len(holders):
                return "a status with more vehicles than the fleet has"
        case Spent(named):
            pass
        case Manifest(_, samples, _, earlier):
            if not all(0 < edge_round < edge_rounds for _, edge_round, _ in earlier):
                return "a manifest with an edge round that the scenario lacks"
            named = [*samples, *(vehicle for vehicle, _, _ in earlier)]
    for holder in named:
        if holder not in holders or (role_of(holder) == "rsu" and holder != rsu):
            return f"{type(note).__name__} that speaks for {holder}"
    return None


def fates(
    job: Conclude,
    conclusion: Conclusion,
    claims: Mapping[str, Claim],
    manifests: Mapping[str, Manifest],
    round: int,
) -> Iterator[UpdateSeen]:
    """What a round has made of its claims. The updates of earlier edge rounds share their RSU's fate."""
    of_rsus: dict[str, Refusal] = {rsu: conclusion.refusals.get(rsu, ("accepted", "")) for rsu in job.parcels}
    for vehicle, ruling in sorted(job.judgement.rulings.items()):
        fate, detail = ruling.refusal or of_rsus.get(ruling.rsu, ("rsu-lost", ""))
        weight = ruling.weight if fate == "accepted" else 0.0
        yield replace(
            claims[vehicle].seen(vehicle, round, fate), weight=weight, detail=detail, trust=ruling.trust
        )
    unasked: Refusal = "surplus", "no update of its RSU's last edge round counted"
    asked = {ruling.rsu for ruling in job.judgement.rulings.values() if ruling.weight}
    for rsu, (fate, detail) in sorted((dict.fromkeys(manifests.keys() - asked, unasked) | of_rsus).items()):
        for vehicle, edge_round, weight in manifests[rsu].earlier:
            yield UpdateSeen(
                round, vehicle, rsu, fate, weight * (fate == "accepted"), detail, edge_round=edge_round
            )
