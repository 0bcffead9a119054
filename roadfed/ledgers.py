"""`privacy.ledger`: a folder of ledgers that outlasts a run, so that no run spends a budget again."""

import hashlib
import re
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import safetensors

from learning.errors import InputError
from learning.privacy.ledger import FOLDER, Recall
from learning.privacy.tranche import Tranche
from roadfed import locks
from roadfed.durable import write_durably
from scenarios.cast import Cast

FINGERPRINT, LAST_USER = "records.sha256", "last-run"


class LedgerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def held(self) -> AbstractContextManager[None]:
        """Two runs at once would each spend what is left."""
        return locks.held(self.path, f"Another run is using the ledgers in {self.path}.")

    def check(self, cast: Cast, recall: Recall, must_have_budget: bool) -> None:
        """Raises `InputError` for ledgers that this run could not go on with."""
        try:
            ledgers = [ledger for holder in cast.holders if (ledger := cast.ledger(holder, recall))]
        except InputError as error:
            raise InputError(re.sub(f"^{FOLDER}", lambda _: str(self.path), str(error))) from error
        stored, fingerprint = self.recall(FINGERPRINT), _fingerprint(cast)
        if stored != fingerprint and any(self.path.glob("*.json")):
            raise InputError(
                f"The ledgers in {self.path} are for other holders or records: the data, its dealing, the "
                "seed or the model's inputs differ. Go on as before, or the budget would be spent again."
            )
        for ledger in ledgers:
            try:
                list(map(Tranche.load, ledger.tranches))
            except (safetensors.SafetensorError, KeyError, TypeError) as error:
                raise InputError(
                    f"The noised records of {ledger.holder} in {self.path} are damaged."
                ) from error
        if must_have_budget and all(ledger.is_spent for ledger in ledgers):
            raise InputError(f"The ledgers in {self.path} show that every holder's budget is spent.")
        self.write(FINGERPRINT, fingerprint)

    def note_user(self, run: str) -> None:
        self.write(LAST_USER, run.encode())

    def require_last_user(self, run: str) -> None:
        if self.recall(LAST_USER) != run.encode():
            raise InputError(
                f"Another run has used the ledgers in {self.path} since this one stopped, "
                "so it cannot be resumed: it would spend what that run has spent."
            )

    def recall(self, name: str) -> bytes | None:
        try:
            return (self.path / Path(name).name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from error

    def write(self, name: str, data: bytes) -> None:
        write_durably(self.path / Path(name).name, data)


def _fingerprint(cast: Cast) -> bytes:
    """Of who holds which records, in which order. It comes from private data, so it stays in this folder."""
    trainer = cast.learner.trainer
    digest = hashlib.sha256(repr((cast.holders, trainer.body_shape)).encode())
    for array in (trainer.records.x, trainer.records.y):
        digest.update(np.ascontiguousarray(array).data)
    for holder, shard in trainer.shards.items():
        digest.update(np.r_[len(shard), shard, trainer.arrivals(holder)].tobytes())
    return digest.hexdigest().encode()
