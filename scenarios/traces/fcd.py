"""SUMO's floating-car data (`sumo --fcd-output`), streamed."""

import gzip
import math
import zlib
from array import array
from pathlib import Path
from xml.parsers import expat

import numpy as np

from learning.errors import InputError
from scenarios.tracks import MAX_POSITIONS, Tracks

LEAST_SILENCE = 10.0
"""A vehicle that is missing for longer than this, and than three of the usual steps, is off the road."""


def read_fcd(path: Path) -> Tracks:
    numbers: dict[str, int] = {}
    samples = array("d")
    now: float | None = None
    parser = expat.ParserCreate()

    def root(tag: str, _: dict[str, str]) -> None:
        if tag != "fcd-export":
            raise InputError(
                f"{path} holds <{tag}>, not SUMO's <fcd-export>. Write it with sumo --fcd-output."
            )
        parser.StartElementHandler = element

    def element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal now
        if tag == "vehicle":
            if now is None:
                raise ValueError("a vehicle outside any timestep")
            x, y = float(attributes["x"]), float(attributes["y"])
            if not math.isfinite(now + x + y):
                raise ValueError("a time or position that is not finite")
            samples.extend((numbers.setdefault(attributes["id"], len(numbers)), now, x, y))
        elif tag == "timestep":
            now = _seconds(attributes["time"])
            if len(samples) > 4 * MAX_POSITIONS:
                raise ValueError(f"more than the limit of {MAX_POSITIONS} positions")

    parser.StartElementHandler = root
    try:
        with path.open("rb") as file:
            parser.ParseFile(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file)
    except InputError:
        raise
    except expat.ExpatError as error:
        raise InputError(f"{path} is not whole SUMO FCD XML: {error}.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from error
    except KeyError as error:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}: the attribute {error} is missing."
        ) from error
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: {error}.") from error
    return _tracks(path, list(numbers), np.frombuffer(samples).reshape(-1, 4))


def _seconds(text: str) -> float:
    """Plain seconds, or the [days:]hours:minutes:seconds of `--human-readable-time`."""
    return sum(
        float(part) * unit
        for part, unit in zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    )


def _tracks(path: Path, names: list[str], samples: "np.typing.NDArray[np.float64]") -> Tracks:
    steps = np.diff(np.unique(samples[:, 1]))
    if not len(steps):
        raise InputError(f"{path} has no vehicle that appears at two times.")
    time, xy = samples[:, 1] - samples[:, 1].min(), samples[:, 2:]
    # As metres, this would be a whole fleet within a car's length.
    if (np.abs(xy) <= (180, 90)).all() and 0 < np.ptp(xy, axis=0).max() < 3:
        raise InputError(f"{path} has longitude and latitude, not metres. Write it without --fcd-output.geo.")
    longest_gap = max(3 * float(np.median(steps)), LEAST_SILENCE)
    return Tracks.from_samples(names, samples[:, 0].astype(np.int32), time, xy, longest_gap)
