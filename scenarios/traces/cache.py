"""Parsed traces, kept under a digest of everything that went into them.

An entry is a line of JSON, the raw arrays and a checksum. Unlike a `.npz` it can be mapped, so that the runs
of a sweep share one copy, and written a block at a time.
"""

import hashlib
import json
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

import learning
from learning.download import cache_folder
from learning.errors import InputError
from scenarios.frame import Frame
from scenarios.traces.spill import blocks
from scenarios.tracks import Tracks

MOST_ENTRIES, MOST_BYTES = 50, 4 * 2**30
ARRAYS = ("time", "xy", "vehicle", "legs")
"""The widest types first, so that each array is aligned."""


def cached(files: Sequence[Path], settings: str, parse: Callable[[], Tracks]) -> Tracks:
    stamps = _stamps(files)
    entry = cache_folder() / "traces" / f"{_digest([*files, *_readers()], settings)}.tracks"
    # Damage fails the checksum, or the mapping in ways that have no common class.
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
        *(tables / f"{name}.py" for name in ("dates", "files", "headings", "rows", "tables", "text")),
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
    with entry.open("rb") as file:
        about, raw = file.readline(), np.asarray(np.memmap(file, np.uint8, "r"))
    body, checksum = raw[:-4], 0
    for own in blocks(body):
        checksum = zlib.crc32(body[own].data, checksum)
    if raw[-4:].tobytes() != checksum.to_bytes(4, "big"):
        raise ValueError(f"{entry} is damaged")
    names, duration, frame, forms = json.loads(about)
    arrays, at = {}, len(about)
    for name, (shape, dtype) in zip(ARRAYS, forms, strict=True):
        arrays[name] = np.ndarray(shape, dtype, body, at)
        at += arrays[name].nbytes
    with suppress(OSError):
        entry.touch()
    return Tracks(names, duration=duration, frame=Frame(*frame) if frame else None, **arrays)


def _save(entry: Path, tracks: Tracks) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, since the runs of a sweep read the same trace at once.
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        with Path(folder, entry.name).open("wb") as file:
            checksum = 0
            for piece in _pieces(tracks):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            file.write(checksum.to_bytes(4, "big"))
        Path(folder, entry.name).replace(entry)


def _pieces(tracks: Tracks) -> Iterator[bytes]:
    arrays = [getattr(tracks, name) for name in ARRAYS]
    forms = [(array.shape, array.dtype.str) for array in arrays]
    about = json.dumps(
        [tracks.names, tracks.duration, astuple(tracks.frame) if tracks.frame else None, forms]
    )
    yield about.encode() + b" " * (7 - len(about) % 8) + b"\n"
    for array in arrays:
        for own in blocks(array):
            yield array[own].tobytes()


def _prune(folder: Path) -> None:
    entries = sorted(folder.glob("*.*"), key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
    total = 0
    for age, entry in enumerate(entries):
        total += entry.stat().st_size
        if age and (age >= MOST_ENTRIES or total > MOST_BYTES):
            entry.unlink()
