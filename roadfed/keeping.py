"""What a run stores as it goes, and what a resumed one starts from: files, ledgers and checkpoints."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from broker.records import Charged
from cloud.node import MODEL_FILE
from learning.errors import InputError
from learning.privacy.ledger import is_ledger_file, is_tranche
from roadfed.checkpoints import CHECKPOINT_FILE, Checkpoint, Checkpointer
from roadfed.folder import SCENARIO_FILE, RunFolder
from roadfed.ledgers import LedgerFolder
from roadfed.likeness import Likeness
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.schema import Scenario
from scenarios.scribe import Scribe

FLAGS = {"virtual": "in virtual time", "live": "with --live", "testbed": "with --testbed"}

log = logging.getLogger("roadfed")


class Keeping:
    """Its steps come in this order: `scenario`, `restore`, `begin`, `end`. The first two write nothing."""

    def __init__(
        self, given: Scenario, folder: RunFolder | None, mode: str, locks: contextlib.ExitStack
    ) -> None:
        self._given, self._folder, self._mode, self._locks = given, folder, mode, locks
        self._ledgers = LedgerFolder(Path(given.privacy.ledger)) if given.privacy.ledger else None
        self._resumed: Checkpoint | None = None
        self._checkpointer: Checkpointer | None = None
        self._spent: list[tuple[str, Charged]] = []
        self.scenario = given
        if folder and folder.resumes:
            locks.enter_context(folder.held())
            self._resumed = Checkpoint.read(folder.path)
            if self._resumed.mode != mode:
                raise InputError(f"The run in {folder.path} can only go on {FLAGS[self._resumed.mode]}.")
            self.scenario = self._resumed.likeness.continued(given, folder.path)

    def restore(self, cast: Cast, scribe: Scribe) -> Any:
        """Give the scribe its journal and its stores. Returns the runner's state, if there is one."""
        folder, ledgers, resumed, state = self._folder, self._ledgers, self._resumed, None
        scribe.store = self._store
        if ledgers:
            self._locks.enter_context(ledgers.held())
        if folder and resumed:
            likeness = resumed.likeness.followed_by(Likeness.of(self._given, cast), folder.path)
            self._resumed = replace(resumed, likeness=likeness, snapshot=b"")
            if ledgers and not cast.live:
                ledgers.require_last_user(resumed.run)
            scribe.journal, state = resumed.restore(cast, self._recall, folder.path)
            scribe.journal.resumed_after.append(resumed.rounds)
            self._spent = self._stored_charges(cast, scribe.journal)
            if cast.live:
                # Live noise is never drawn the same again, so what was spent since stays spent.
                files = scribe.journal.files
                scribe.journal.files = {n: data for n, data in files.items() if not is_ledger_file(n)}
        # A virtual run goes on from the checkpoint's ledgers, and repeats the very releases made since.
        if (ledgers and not resumed) or (resumed and cast.live):
            scribe.from_earlier_runs = self._recall
        if ledgers:
            ledgers.check(cast, scribe.recall, must_have_budget=not resumed)
        return state

    def begin(self, cast: Cast, scribe: Scribe) -> None:
        folder, last = self._folder, self._resumed
        if folder and not last:
            self._locks.enter_context(folder.taken())
        try:
            if folder and folder.keeps_checkpoints:
                last = last or Checkpoint.first(self._mode, Likeness.of(self._given, cast))
                self._checkpointer = Checkpointer(folder.path, last, cast)
                scribe.on_checkpoint = self._checkpointer.offer
            if self._ledgers:
                self._ledgers.note_user(last.run if last else "")
            if folder and self._resumed:
                folder.reopen(MODEL_FILE, scribe.journal.files.get(MODEL_FILE))
                log.warning("Resuming %s after round %d.", folder.path, self._resumed.rounds)
            elif self._checkpointer:
                # First, so that a folder with anything in it can be resumed.
                self._checkpointer.offer(scribe.journal, None, force=True)
            if folder:
                folder.write(SCENARIO_FILE, cast.resolved().toml().encode())
        except OSError as error:
            raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error

    def end(self, scribe: Scribe) -> None:
        """A resumed run may stop before it has caught up with what it had spent."""
        for holder, charged in self._spent:
            scribe.record(holder, scribe.journal.seconds, charged)

    def is_elsewhere(self, name: str) -> bool:
        return bool(self._ledgers) and is_ledger_file(name)

    def way_on(self) -> str:
        """For the message of a run that was cut short."""
        if not (self._folder and self._checkpointer and (self._folder.path / CHECKPOINT_FILE).exists()):
            return ""
        rounds = self._checkpointer.last.rounds
        return f" With --resume, it goes on from {f'round {rounds}' if rounds else 'the start'}."

    def _stored_charges(self, cast: Cast, journal: Journal) -> list[tuple[str, Charged]]:
        """Raises `InputError` for a ledger that is damaged, or that shows less than the checkpoint does."""
        for name, data in journal.files.items():
            if is_ledger_file(name) and len(self._recall(name) or b"") < len(data):
                raise InputError(
                    f"{name} is missing, or older than the checkpoint. "
                    "Put it back, or the budget would be spent again."
                )
        return cast.charges(cast.holders, self._recall)

    def _recall(self, name: str) -> bytes | None:
        if self._ledgers:
            return self._ledgers.recall(name)
        return self._folder.read(name) if self._folder else None

    def _store(self, name: str, data: bytes) -> None:
        # A ledger only grows. While a resumed run catches up, the disk has the truer one.
        catches_up = self._resumed and is_ledger_file(name) and not is_tranche(name)
        if catches_up and len(data) < len(self._recall(name) or b""):
            return
        if self._ledgers and is_ledger_file(name):
            self._ledgers.write(name, data)
        elif self._folder:
            self._folder.write(name, data)
