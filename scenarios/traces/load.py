"""A trace of any form, told by its content and not by its name."""

import re
from pathlib import Path

from learning.dates import OrderError
from learning.errors import InputError
from learning.files import open_bytes, reported
from learning.tables import NoRowsError
from scenarios.frame import Frame
from scenarios.settings import MobilitySettings
from scenarios.traces import sumo
from scenarios.traces.cache import cached
from scenarios.traces.fcd import read_fcd
from scenarios.traces.fixes import Fixes
from scenarios.traces.gpx import read_gpx
from scenarios.traces.joining import join
from scenarios.traces.ns2 import activity_beside, read_ns2
from scenarios.traces.table import date_order, read_rows
from scenarios.tracks import Tracks

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".plt", ".gpx")
NOT_A_TRACE = re.compile(r"[._~]|readme|licen[cs]e|copying", re.IGNORECASE)


@reported()
def load_trace(settings: MobilitySettings) -> Tracks:
    path = Path(str(settings.path))
    form = "folder" if path.is_dir() else _form(path)
    if settings.activity and form != "ns-2":
        raise InputError(f"mobility.activity is only read with an ns-2 trace, and {path} is not one.")
    frame = _frame(Path(settings.network)) if settings.network else None
    if form == "sumocfg":
        # Not cached: a configuration's files can name other files, so no key could be sure of them all.
        fixes, network = Fixes(path), sumo.network_of(path)
        sumo.simulate(path, settings.duration, fixes)
        return join(fixes, settings, frame or (sumo.read_frame(network) if network else None))
    files = _members(path) if form == "folder" else [path]
    if form == "ns-2" and (beside := Path(settings.activity) if settings.activity else activity_beside(path)):
        files.append(beside)
    key = repr((form, frame, settings.model_dump(include={"columns", "units", "dates", "silence"})))
    return cached(files, key, lambda: join(_read(path, form, files, settings), settings, frame))


def _form(path: Path) -> str:
    with open_bytes(path) as file:
        # Without its zeros, UTF-16 shows the same markers.
        head = file.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    if re.match(rb"<(\?xml|!|[\w:.-]+(\s|/>|>\s*<))", head):
        root = re.search(rb"<(?:\w+:)?(\w+)", re.sub(rb"(?s)<!--.*?(-->|$)", b"", head))
        forms = {b"gpx": "gpx", b"configuration": "sumocfg", b"sumoConfiguration": "sumocfg"}
        return forms.get(root[1] if root else b"", "fcd")
    return "ns-2" if re.search(rb"\$(node_\(|ns_? +at |god_ )", head) else "table"


def _frame(network: Path) -> Frame:
    if not (frame := sumo.read_frame(network)):
        raise InputError(f"mobility.network: {network} has no <location> with a projection.")
    return frame


def _members(folder: Path) -> list[Path]:
    files = [
        file
        for file in sorted(folder.glob("*"))
        if Path(file.name.lower().removesuffix(".gz")).suffix in ("", *SUFFIXES)
        and not NOT_A_TRACE.match(file.name)
        and file.is_file()
        and file.stat().st_size
    ]
    if not files:
        raise InputError(f"{folder} holds no trace: no file ends in {', '.join(SUFFIXES)}.")
    return files


def _read(path: Path, form: str, files: list[Path], settings: MobilitySettings) -> Fixes:
    fixes = Fixes(path)
    if form == "ns-2":
        read_ns2(path, files[1] if len(files) > 1 else None, fixes)
    elif form == "fcd":
        with open_bytes(path) as file:
            read_fcd(file, path, fixes)
    else:
        try:
            for member in files:
                _read_log(member, settings, fixes, in_folder=form == "folder")
        except OrderError:
            # A later part of the file, or another vehicle's, may settle it.
            orders = (date_order(member, settings) for member in files if _form(member) == "table")
            if not (order := next(filter(None, orders), None)):
                raise
            return _read(path, form, files, settings.model_copy(update={"dates": order}))
    return fixes


def _read_log(path: Path, settings: MobilitySettings, fixes: Fixes, in_folder: bool) -> None:
    if _form(path) == "gpx":
        read_gpx(path, fixes, is_one_vehicle=in_folder)
        return
    try:
        read_rows(path, settings, fixes)
    except NoRowsError:
        if not in_folder:
            raise
