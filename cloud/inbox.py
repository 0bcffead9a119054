"""What the RSUs hand in at a round's close: first their manifests, and then their partials."""

from dataclasses import dataclass, field

from broker.messages import Manifest, Note, Partial
from broker.parcel import Parcel


@dataclass
class Inbox:
    partial_bytes: int
    evidence_bytes: int
    """Of one update."""
    round: int = 0
    wants_manifests: bool = False
    owing: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)
    """Those of `owing` that are there to be waited for."""
    manifests: dict[str, Manifest] = field(default_factory=dict)
    parcels: dict[str, Parcel] = field(default_factory=dict)
    """By RSU: its manifest's evidence, and later its partial."""

    def open(self, round: int, wants_manifests: bool, owing: set[str], present: set[str]) -> None:
        self.round, self.wants_manifests = round, wants_manifests
        self.owing, self.awaited = owing, owing & present
        if wants_manifests:
            self.manifests = {}

    def close(self) -> dict[str, Parcel]:
        parcels, self.parcels, self.owing, self.awaited = self.parcels, {}, set(), set()
        return parcels

    def is_owed(self, rsu: str, note: Note) -> bool:
        if not isinstance(note, Manifest | Partial) or rsu not in self.owing:
            return False
        return note.round == self.round and isinstance(note, Manifest) == self.wants_manifests

    def is_due(self, rsu: str, note: Note, size: int) -> bool:
        if isinstance(note, Manifest):
            # Stacking adds an axis to each array's header, which one spare share covers.
            return self.is_owed(rsu, note) and size <= (len(note.samples) + 1) * self.evidence_bytes
        return self.is_owed(rsu, note) and size == self.partial_bytes

    def take(self, rsu: str, note: Note, parcel: Parcel | None) -> None:
        self.owing.discard(rsu)
        self.awaited.discard(rsu)
        if isinstance(note, Manifest):
            self.manifests[rsu] = note
        if parcel:
            self.parcels[rsu] = parcel
