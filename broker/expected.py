"""What a node knows from its own settings, and so need not take from any message."""

from dataclasses import dataclass

from broker.errors import Reason
from broker.messages import Invitation, Manifest, Offer, Open, Partial, Serve, Spent, Update
from broker.parcel import Arrays, Parcel

Objection = tuple[Reason, str]


@dataclass(frozen=True)
class Expected:
    holders: frozenset[str]
    """The addresses of all who may make an update."""
    state: Arrays
    """With the names, types and shapes of every global state as it travels."""
    state_bytes: int
    epochs: int
    batch_size: int
    is_private: bool

    def objection(self, offer: Offer) -> Objection | None:
        note, kind = offer.note, type(offer.note).__name__
        if isinstance(note, Open | Invitation | Serve):
            if offer.size != self.state_bytes:
                return "invalid", f"a model of {offer.size} bytes instead of {self.state_bytes}"
        elif not isinstance(note, Manifest) and bool(offer.size) != isinstance(note, Update | Partial):
            return "invalid", f"{kind} with {offer.size} bytes"
        if isinstance(note, Open | Invitation):
            work = note.plan.epochs, note.plan.batch_size
            if work != (self.epochs, self.batch_size):
                return "invalid", "a plan of {} epochs in batches of {}, which is not the scenario's".format(
                    *work
                )
        if isinstance(note, Spent) and not self.is_private:
            return "unexpected", "a spent budget, in a run without privacy"
        return None

    def flaw(self, state: Parcel) -> str | None:
        """In virtual time a whole fleet is sent the same parcel, which is checked once."""
        if not state._is_sound and (flaw := state.flaw(self.state)):
            return flaw
        state._is_sound = True
        return None
