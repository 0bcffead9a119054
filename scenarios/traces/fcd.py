"""SUMO's floating-car data (`sumo --fcd-output`), streamed."""

import math
import re
from pathlib import Path
from typing import IO
from xml.parsers import expat

from learning.errors import InputError
from scenarios.traces import markup
from scenarios.traces.fixes import Fixes


def read_fcd(file: IO[bytes], path: Path, fixes: Fixes, seconds: float = math.inf) -> None:
    """Stops once so many seconds have passed since the first vehicle."""
    now: float | None = None
    root, placeless, began = "", 0, math.inf
    parser = expat.ParserCreate()
    fixes.origin = "sumo"

    def element(tag: str, attributes: markup.Attributes) -> None:
        nonlocal now, placeless, began, root
        if (root := root or tag) != "fcd-export":
            raise InputError(
                f"{path} holds <{tag}>, not SUMO's <fcd-export> or <gpx>. Write it with sumo --fcd-output."
            )
        if tag == "vehicle":
            if now is None:
                raise ValueError("a vehicle outside any timestep")
            if not (attributes.get("x") and attributes.get("y")):
                placeless = placeless or parser.CurrentLineNumber
                return
            x, y = float(attributes["x"]), float(attributes["y"])
            if not math.isfinite(now + x + y):
                raise ValueError("a time or position that is not finite")
            fixes.add(attributes["id"], now, x, y)
        elif tag == "timestep":
            if now is not None and fixes.count:
                began = min(began, now)
            now = _seconds(attributes["time"])
            if now - began > seconds:
                raise markup.EnoughError

    def comment(text: str) -> None:
        # SUMO heads its output with its options. Asked for degrees, it writes metres if it has no projection.
        if "<fcd-output " in text and not re.search(r'<fcd-output\.geo value="(?!false)', text):
            fixes.units.add("metres")

    parser.CommentHandler = comment
    markup.parse(parser, file, path, "SUMO FCD XML", element)
    if placeless and not fixes.count:
        raise InputError(
            f"{path}, line {placeless}: a vehicle has no x and y. Add them to SUMO's --fcd-output.attributes."
        )


def _seconds(text: str) -> float:
    """Plain seconds, or the [days:]hours:minutes:seconds of `--human-readable-time`."""
    return sum(
        float(part) * unit
        for part, unit in zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    )
