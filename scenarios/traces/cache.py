"""Parsed traces, kept under a digest of everything that went into them."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

import learning
from learning.download import cache_folder
from learning.errors import InputError
from scenarios.frame import Frame
from scenarios.tracks import Tracks

MOST_ENTRIES, MOST_BYTES = 50, 4 * 2**30
ARRAYS = ("vehicle", "time", "xy", "legs")


def cached(files: Sequence[Path], settings: str, parse: Callable[[], Tracks]) -> Tracks:
    stamps = _stamps(files)
    entry = cache_folder() / "traces" / f"{_digest([*files, *_readers()], settings)}.npz"
    # Damage fails the archive's checksums, or its parsers in ways that have no common class.
    with suppress(Exception):
        return _load(entry)
    tracks = parse()
    # A file that SUMO is still writing is no longer the one that was digested.
    if _stamps(files) == stamps:
        with suppress(OSError):
            _save(entry, tracks)
            _prune(entry.parent)
    return tracks


def _readers() -> list[Path]:
    """The code counts as input, so that no upgrade serves what an older reader made."""
    here, tables = Path(__file__).parent, Path(learning.__file__).parent
    return [
        *sorted(here.glob("*.py")),
        *(here.parent / f"{name}.py" for name in ("coordinates", "frame", "tracks")),
        *(tables / f"{name}.py" for name in ("dates", "headings", "tables", "text")),
    ]


def _stamps(files: Sequence[Path]) -> list[tuple[int, int]]:
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]


def _digest(files: Sequence[Path], settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(repr((path.name, path.stat().st_size)).encode())
                while block := file.read(2**20):
                    digest.update(block)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error
    return digest.hexdigest()


def _load(entry: Path) -> Tracks:
    with entry.open("rb") as file, np.load(file) as saved:
        names, duration, frame = json.loads(saved["about"].tobytes())
        vehicle, time, xy, legs = (saved[name] for name in ARRAYS)
    with suppress(OSError):
        entry.touch()
    return Tracks(names, vehicle, time, xy, legs, duration, Frame(*frame) if frame else None)


def _save(entry: Path, tracks: Tracks) -> None:
    about = json.dumps([tracks.names, tracks.duration, astuple(tracks.frame) if tracks.frame else None])
    arrays = {name: getattr(tracks, name) for name in ARRAYS}
    entry.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, since the runs of a sweep read the same trace at once.
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        np.savez(Path(folder, entry.name), about=np.frombuffer(about.encode(), np.uint8), **arrays)
        Path(folder, entry.name).replace(entry)


def _prune(folder: Path) -> None:
    entries = sorted(folder.glob("*.npz"), key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
    total = 0
    for age, entry in enumerate(entries):
        total += entry.stat().st_size
        if age and (age >= MOST_ENTRIES or total > MOST_BYTES):
            entry.unlink()
