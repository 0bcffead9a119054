"""A run folder's checkpoint: all that `--resume` needs, in one file that is replaced whole."""

import secrets
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgpack

from broker.contract import Seconds
from learning.errors import InputError
from learning.privacy.ledger import Recall, is_tranche
from roadfed.durable import write_durably
from roadfed.likeness import Likeness
from scenarios import snapshot
from scenarios.cast import Cast
from scenarios.journal import Journal

CHECKPOINT_FILE = "checkpoint.msgpack"
FORMAT_VERSION = 1
ALLOWANCE: Seconds = 0.02
SHARE = 0.02
"""Checkpoints may take the allowance, and beyond it this share of the run's time."""


@dataclass(frozen=True)
class Checkpoint:
    run: str
    """The same in all the checkpoints of one run, however often it is resumed."""
    mode: str
    likeness: Likeness
    rounds: int = 0
    wall_seconds: Seconds = 0.0
    snapshot: bytes | memoryview = b""

    @classmethod
    def first(cls, mode: str, likeness: Likeness) -> "Checkpoint":
        return cls(secrets.token_hex(8), mode, likeness)

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT_FILE
        try:
            with path.open("rb") as file:
                header = (unpacker := msgpack.Unpacker(file)).unpack()
                file.seek(unpacker.tell())
                rest = file.read()
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by roadfed {header['roadfed_version']}. Upgrade roadfed."
                )
            if zlib.crc32(rest, zlib.crc32(header["about"])) != header["crc32"]:
                raise ValueError("a wrong checksum")
            about = msgpack.unpackb(header["about"])
            return cls(**about | {"likeness": Likeness(**about["likeness"]), "snapshot": rest})
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
            raise _damaged(folder) from error

    def write(self, folder: Path) -> None:
        """A header, and after it the snapshot, which may be too large to copy."""
        about = msgpack.packb(replace(self, snapshot=b""), default=vars)
        versions = {"format_version": FORMAT_VERSION, "roadfed_version": version("roadfed")}
        header = versions | {"crc32": zlib.crc32(self.snapshot, zlib.crc32(about)), "about": about}
        write_durably(folder / CHECKPOINT_FILE, msgpack.packb(header), self.snapshot)

    def restore(self, cast: Cast, recall: Recall, folder: Path) -> tuple[Journal, Any]:
        """The journal, and the runner's state unless the run had not begun."""
        tranches: dict[str, bytes] = {}

        def fixture(name: str) -> object:
            if not is_tranche(name):
                return cast.fixtures[name]
            if name not in tranches:
                if not (data := recall(name)):
                    raise InputError(f"{name} is missing, and those records cannot be noised a second time.")
                tranches[name] = data
            return tranches[name]

        try:
            journal, state = snapshot.restore(self.snapshot, fixture)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise _damaged(folder) from error
        journal.began = time.time() - self.wall_seconds
        return journal, state


class Checkpointer:
    """Writes a checkpoint whenever the runner offers one and their share of the time allows."""

    def __init__(
        self, folder: Path, last: Checkpoint, cast: Cast, clock: Callable[[], Seconds] = time.monotonic
    ) -> None:
        self._folder, self.last, self._cast, self._clock = folder, last, cast, clock
        self._began, self._spent = clock(), 0.0

    def offer(self, journal: Journal, state: Any, force: bool) -> None:
        began = self._clock()
        if not force and self._spent > ALLOWANCE + SHARE * (began - self._began):
            return
        # Noised records stay with their ledger. They are large, and never change once it names them.
        fixtures = self._cast.fixtures | {n: data for n, data in journal.files.items() if is_tranche(n)}
        checkpoint = replace(
            self.last,
            rounds=len(journal.rounds),
            wall_seconds=time.time() - journal.began,
            snapshot=snapshot.save((journal, state), fixtures),
        )
        checkpoint.write(self._folder)
        self.last = replace(checkpoint, snapshot=b"")
        self._spent += self._clock() - began


def _damaged(folder: Path) -> InputError:
    return InputError(
        f"{folder / CHECKPOINT_FILE} is damaged. To start a new run from the last model, "
        f"leave out --resume and --set model.weights={folder}."
    )
