"""SUMO itself: running a `.sumocfg`, and the projection of a network."""

import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.parsers import expat

import pyproj

from learning.errors import InputError
from learning.files import open_bytes
from scenarios.frame import Frame
from scenarios.traces import markup
from scenarios.traces.fcd import read_fcd
from scenarios.traces.fixes import Fixes

OVERRUN = 60.0
"""Seconds simulated past the world's end, so that the last legs are whole."""
OPTIONS = {
    "--fcd-output": "stdout",
    "--fcd-output.geo": "false",
    "--fcd-output.attributes": "x,y",
    # The results of the user's own runs are not to be overwritten.
    "--output-prefix": "roadfed.",
    "--random": "false",
    # Validation may fetch schemas from the web.
    "--xml-validation": "never",
    "--xml-validation.net": "never",
    "--xml-validation.routes": "never",
    # These would write into the trace.
    "--verbose": "false",
    "--print-options": "false",
    "--no-step-log": "true",
    "--duration-log.statistics": "false",
}


def find_sumo() -> str | None:
    home = os.environ.get("SUMO_HOME")
    return shutil.which("sumo") or (shutil.which("sumo", path=Path(home, "bin")) if home else None)


def simulate(path: Path, duration: float | None, fixes: Fixes) -> None:
    if not (sumo := find_sumo()):
        raise InputError(
            f"{path} needs SUMO, which is neither on the PATH nor under SUMO_HOME. "
            "Install it, or set mobility.path to the output of sumo --fcd-output."
        )
    command = [sumo, "-c", str(path), *(word for option in OPTIONS.items() for word in option)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout
        try:
            read_fcd(process.stdout, path, fixes, (duration or math.inf) + OVERRUN)
        finally:
            process.kill()
            # SUMO closes its XML even when it fails, so only its log tells.
            log.seek(0)
            if errors := [line for line in log if line.startswith(b"Error")]:
                raise InputError(f"{path}: SUMO failed. {errors[0].decode(errors='replace').strip()}")
    fixes.units.add("metres")


def network_of(configuration: Path) -> Path | None:
    found = _first(configuration, ("net-file", "net", "n"), "SUMO configuration XML")
    name = found.get("value") or found.get("v")
    return configuration.parent / name if name else None


def read_frame(network: Path) -> Frame | None:
    """None for a network that is nowhere on Earth."""
    location = _first(network, ("location", "edge"), "SUMO network XML")
    if location.get("projParameter", "!") == "!":
        return None
    try:
        east, north = map(float, location.get("netOffset", "0,0").split(",")[:2])
        if not math.isfinite(east + north):
            raise ValueError("its netOffset is not finite")
        pyproj.Proj(location["projParameter"])
    except (ValueError, pyproj.exceptions.ProjError) as error:
        raise InputError(f"{network} has a <location> that cannot be used: {error}.") from error
    return Frame(location["projParameter"], east, north)


def _first(path: Path, tags: tuple[str, ...], what: str) -> markup.Attributes:
    parser, found = expat.ParserCreate(), {}

    def element(tag: str, attributes: markup.Attributes) -> None:
        if tag in tags:
            found.update(attributes)
            raise markup.EnoughError

    with open_bytes(path) as file:
        markup.parse(parser, file, path, what, element)
    return found
