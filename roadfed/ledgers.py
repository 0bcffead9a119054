"""`privacy.ledger`: a folder of ledgers that outlasts a run, so that no run spends a budget again."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from learning.errors import InputError
from learning.privacy.ledger import FOLDER
from roadfed.folder import write_durably
from scenarios.cast import Cast


class LedgerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self) -> Iterator["LedgerFolder"]:
        """Two runs at once would each spend what is left. The system frees the lock however a run ends."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using the ledgers in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot keep ledgers in {self.path}: {error.strerror}.") from error
        try:
            yield self
        finally:
            lock.release()

    def check(self, cast: Cast) -> None:
        """Raises `InputError` for a ledger that this run could not go on with."""
        try:
            ledgers = [cast.ledger(holder, self.recall) for holder in cast.holders]
        except InputError as error:
            raise InputError(re.sub(f"^{FOLDER}", lambda _: str(self.path), str(error))) from error
        if all(ledger and ledger.is_spent for ledger in ledgers):
            raise InputError(f"The ledgers in {self.path} show that every holder's budget is spent.")

    def recall(self, name: str) -> bytes | None:
        try:
            return (self.path / Path(name).name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from error

    def write(self, name: str, data: bytes) -> None:
        if name.startswith(f"{FOLDER}/"):
            write_durably(self.path / Path(name).name, data)
