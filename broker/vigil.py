"""A node's watch on the tier above. A lost beacon or a stale will could leave the two unaware of each other.

Subscribing again makes the broker repeat the retained beacon, and the node answers that as it did the first.
"""

from dataclasses import dataclass

from broker.contract import Action, Seconds, SetTimer, Subscribe
from broker.messages import Beacon, Done, Gone, Message
from broker.topics import EVERYONE

TIMER = "vigil"
WITHOUT_BEACON: Seconds = 5.0
SILENCE: Seconds = 120.0


@dataclass
class Vigil:
    link: str
    above: str
    patience: Seconds = WITHOUT_BEACON
    """It doubles while nothing comes of it, so a long wait costs few messages."""
    has_beacon: bool = False
    is_wanted: bool = False
    """The tier above has shown, since the last look, that it knows of this node."""

    def look(self) -> list[Action]:
        if self.has_beacon and self.is_wanted:
            self.is_wanted, self.patience = False, SILENCE
            return [SetTimer(TIMER, self.patience)]
        wait, self.patience = self.patience, 2 * self.patience
        return [Subscribe(self.link, EVERYONE, self.above), SetTimer(TIMER, wait)]

    def hear(self, message: Message) -> list[Action]:
        match message:
            case Gone():
                self.has_beacon, self.patience = False, WITHOUT_BEACON
                return [SetTimer(TIMER, self.patience)]
            case Beacon():
                self.is_wanted, self.has_beacon = self.is_wanted or not self.has_beacon, True
            case _ if not isinstance(message, Done):
                self.is_wanted = True
        return []
