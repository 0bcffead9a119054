"""Carries out `Record` and `Persist` for both runners, and gives a starting node what it stored before."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from broker.contract import Seconds
from broker.errors import ROUTINE, Reason
from broker.records import Entry, Refused
from learning.heap import give_back
from learning.privacy.ledger import Recall
from scenarios.journal import Journal, Round

TRIM_EVERY = 10
"""Rounds."""

log = logging.getLogger("roadfed")


@dataclass
class Scribe:
    journal: Journal
    on_round: Callable[[Round], object] | None = None
    store: Callable[[str, bytes], None] | None = None
    from_earlier_runs: Recall | None = None
    on_checkpoint: Callable[[Journal, Any, bool], None] | None = None
    is_quiet: bool = False
    _warned: set[Reason] = field(default_factory=set)

    def record(self, node: str, now: Seconds, entry: Entry) -> None:
        if isinstance(entry, Refused) and not (self.is_quiet or entry.reason in self._warned):
            self._warned.add(entry.reason)
            log.log(
                logging.INFO if entry.reason in ROUTINE else logging.WARNING,
                "%s refused a message from %.80r as %s: %.200r. The results count any more of that kind.",
                node,
                entry.sender,
                entry.reason,
                entry.detail,
            )
        finished = self.journal.record(node, now, entry)
        if finished and finished.round % TRIM_EVERY == 0:
            give_back()
        if finished and self.on_round:
            self.on_round(finished)

    def checkpoint(self, state: Any, force: bool = False) -> None:
        """Offer a runner's plain data, at a moment when it agrees with the journal."""
        if self.on_checkpoint:
            self.on_checkpoint(self.journal, state, force)

    def persist(self, name: str, data: bytes) -> None:
        if self.store:
            self.store(name, data)
        self.journal.files[name] = data

    def recall(self, name: str) -> bytes | None:
        files = self.journal.files
        if (
            name not in files
            and self.from_earlier_runs
            and (data := self.from_earlier_runs(name)) is not None
        ):
            files[name] = data
        return files.get(name)
