"""The sweep's folder. The run folders are its whole state: the tables are drawn from them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from learning.documents import read_json
from learning.errors import InputError
from roadfed.durable import write_durably
from roadfed.folder import read_summary
from roadfed.sweeps.grid import Grid, Run
from roadfed.sweeps.worker import Outcome

FORMAT_VERSION = 1
MANIFEST, LOCK, FAILURE, SUMMARY = "sweep.json", ".lock", "failure.txt", "summary.json"


@dataclass(frozen=True)
class Record:
    """What is known of a run."""

    status: str
    folder: str | None
    summary: dict[str, Any]


PENDING = Record("pending", None, {})


class SweepFolder:
    def __init__(self, path: Path, grid: Grid) -> None:
        self.path, self._grid = path, grid
        self._names: dict[str, str] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the lock however a sweep ends."""
        lock = filelock.FileLock(self.path / LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {entry.name for entry in self.path.iterdir()} - {LOCK, f".{MANIFEST}.part"}
            if names and MANIFEST not in names:
                raise InputError(f"{self.path} is neither empty nor a sweep's folder. Name a new one.")
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another sweep is using {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write the sweep's folder {self.path}: {error.strerror}.") from error
        try:
            # By identity, since the words before it change when another key is varied.
            self._names = {own.name.rpartition("_")[2]: own.name for own in self.path.glob("runs/*")}
            self._check_base()
            yield
        finally:
            lock.release()

    def begin(self) -> None:
        grid = self._grid
        manifest = {
            "format_version": FORMAT_VERSION,
            "vary": grid.keys,
            "seeds": grid.seeds,
            "base": grid.identities.settings(grid.base),
        }
        self.write(MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")

    def write(self, name: str, data: bytes) -> None:
        write_durably(self.path / name, data)

    def recall(self, run: Run) -> Record:
        """A run that failed is pending again."""
        name = self._names.get(run.identity)
        summary = self._finished(name) if name else None
        return Record("done", f"runs/{name}", summary) if summary else PENDING

    def keep(self, run: Run, outcome: Outcome) -> Record:
        folder = f"runs/{self._names.setdefault(run.identity, run.name)}"
        files = dict(outcome.files)
        summary = json.loads(files.get(SUMMARY, b"{}"))
        if outcome.failure is not None:
            files[FAILURE] = f"{outcome.failure}\n\n{outcome.trace}".rstrip().encode(errors="replace") + b"\n"
            summary["message"] = outcome.failure
        # The summary goes first and comes last, so that a folder that has one is whole.
        (self.path / folder / SUMMARY).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path / folder)
        for name in sorted(files, key=lambda name: name == SUMMARY):
            (self.path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            self.write(f"{folder}/{name}", files[name])
        return Record("done" if outcome.failure is None else "failed", folder, summary)

    def _finished(self, name: str) -> dict[str, Any] | None:
        folder = self.path / "runs" / name
        with suppress(InputError):
            return None if (folder / FAILURE).exists() else read_summary(folder)
        return None

    def _check_base(self) -> None:
        if not (file := self.path / MANIFEST).exists():
            return
        try:
            manifest = read_json(file)
            if (version := manifest["format_version"]) == FORMAT_VERSION:
                before, varied = dict(manifest["base"]), {*manifest["vary"], *self._grid.keys}
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"{file} is damaged. Name a new folder.") from error
        if version != FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}. Upgrade roadfed.")
        now = self._grid.identities.settings(self._grid.base)
        differences = [
            f"{key} was {before.get(key, 'unset')} and is now {now.get(key, 'unset')}"
            for key in before | now
            if before.get(key) != now.get(key) and key not in varied
        ]
        # With no finished run there is nothing to mix up, and the change may be what mends the sweep.
        if differences and any(map(self._finished, self._names.values())):
            raise InputError(
                f"{self.path} holds a sweep of another scenario: {'; '.join(differences)}. "
                "Go on as before, or name a new folder."
            )
