"""`roadfed report`: one offline page on a run, several runs or a sweep."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from learning.errors import InputError
from roadfed.reports.comparison import comparison_view, sweep_view
from roadfed.reports.members import is_sweep, member, sweep_members
from roadfed.reports.page import MARK, View
from roadfed.reports.reading import Run, is_run
from roadfed.reports.single import run_view


class HasFolder(Protocol):
    @property
    def folder(self) -> Path | None: ...


Source = str | os.PathLike[str] | HasFolder


def report(folders: Source | Sequence[Source], out: str | os.PathLike[str] = "report.html") -> Path:
    """Write a page on the folders of runs or sweeps, or on the results that have them, and return its path.

    One run gets its own report, and more get a comparison. `out` may be an earlier report, which is
    replaced, but no other file and no run's own report.
    """
    given = [folders] if isinstance(folders, str | os.PathLike) or hasattr(folders, "folder") else folders
    paths = {path.resolve(): path for path in map(_folder, given)}
    if not paths:
        raise InputError("Name at least one run or sweep to report on.")
    file = Path(out).expanduser()
    try:
        _require_free(file)
        page = view_of(list(paths.values())).html()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Name another file for the report.") from error
    return file


def view_of(folders: Sequence[Path]) -> View:
    if len(folders) == 1:
        return sweep_view(folders[0]) if is_sweep(folders[0]) else run_view(Run(folders[0]))
    members = [
        own for path in folders for own in (sweep_members(path)[1] if is_sweep(path) else [member(path)])
    ]
    return comparison_view(members)


def _folder(source: object) -> Path:
    folder = getattr(source, "folder", source)
    if folder is None:
        raise InputError("A report is made from a folder, and this result has none. Run it with out=...")
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"A report is made from folders or results, not from {type(source).__name__}.")
    return Path(folder).expanduser()


def _require_free(file: Path) -> None:
    if not file.exists():
        return
    if file.name == "report.html" and is_run(file.parent):
        raise InputError(f"{file} is that run's own report. Name another file.")
    with file.open("rb") as earlier:
        if MARK.encode() not in earlier.read(200):
            raise InputError(f"{file} exists, and is not a report. Name another file.")
