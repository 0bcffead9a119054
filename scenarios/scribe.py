"""Carries out `Record` and `Persist` for both runners, and gives a starting node what it stored before."""

from collections.abc import Callable
from dataclasses import dataclass

from broker.contract import Seconds
from broker.records import Entry
from learning.privacy.ledger import Recall
from scenarios.journal import Journal, Round


@dataclass
class Scribe:
    journal: Journal
    on_round: Callable[[Round], object] | None = None
    store: Callable[[str, bytes], None] | None = None
    from_earlier_runs: Recall | None = None

    def record(self, node: str, now: Seconds, entry: Entry) -> None:
        finished = self.journal.record(node, now, entry)
        if finished and self.on_round:
            self.on_round(finished)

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
