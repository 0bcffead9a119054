"""Which row of a table is its header, and which column is which."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from learning.errors import InputError

UNIT = re.compile(r"\s*[(\[](m|metres|meters|s|sec|seconds|deg|degrees|°|utc|wgs ?84)[)\]]$")
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")

Opening = tuple[str, int, list[str]]
"""A delimiter, a line near the top of a file, and the cells that the one makes of the other."""


def folded(name: str) -> str:
    """What spellings of a name share, whatever their letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _bare(heading: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", UNIT.sub("", folded(heading)))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    line: int
    """Of the header, or of the first row if there is none."""
    places: dict[str, int]
    headings: list[str] | None


@dataclass(frozen=True)
class Wanted:
    spellings: Mapping[str, Sequence[str]]
    """Our name for a column, and the headings that mean it. Of several in one table, the earliest wins."""
    needs: Sequence[Sequence[str]]
    """The table must have all the columns of one of these sets."""
    numeric: Collection[str] = ()
    """Columns whose numbers tell a row from a title."""
    chosen: Mapping[str, str | int] = field(default_factory=dict)
    """The user's own headings, or column numbers from 1."""
    setting: str = ""
    """Where the user writes those."""
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """As `spellings`, for headings too many to list. They are matched in lower case, without separators."""

    def find(self, path: Path, openings: list[Opening]) -> Layout:
        if not openings:
            raise InputError(f"{path} is empty.")
        numbered = {name: at - 1 for name, at in self.chosen.items() if isinstance(at, int)}
        if len(numbered) == len(self.chosen) and self._suffice(numbered):
            return self._first_row(path, openings, numbered)
        for delimiter, line, row in openings:
            places = self._places(row, numbered)
            if self._suffice(places) and self.chosen.keys() <= places.keys():
                for name, place in places.items():
                    if name not in numbered and list(map(_bare, row)).count(_bare(row[place])) > 1:
                        raise InputError(
                            f"{path}: more than one column could be the {name}. Rename all but one."
                        )
                for name in self.patterns:
                    if name not in self.chosen and len(rivals := self._matches(name, row, places)) > 1:
                        raise InputError(
                            f"{path}: {' and '.join(row[place] for place in rivals)} could each be meant. "
                            f"Name one in {self.setting}.{name}."
                        )
                return Layout(delimiter, line, places, row)
        raise self._no_header(path, openings, numbered)

    def _suffice(self, names: Collection[str]) -> bool:
        return any(set(needed) <= set(names) for needed in self.needs)

    def _places(self, row: list[str], numbered: dict[str, int]) -> dict[str, int]:
        bare, places = list(map(_bare, row)), {name: at for name, at in numbered.items() if at < len(row)}
        own = {name: [heading] for name, heading in self.chosen.items() if isinstance(heading, str)}
        usual = {name: headings for name, headings in self.spellings.items() if name not in self.chosen}
        for name, headings in (own | usual).items():
            found = (bare.index(heading) for heading in map(_bare, headings) if heading in bare)
            if free := [place for place in found if place not in places.values()]:
                places[name] = free[0]
        for name in self.patterns:
            if name not in self.chosen and (free := self._matches(name, row, places)):
                places[name] = free[0]
        return places

    def _matches(self, name: str, row: list[str], places: dict[str, int]) -> list[int]:
        taken = {place for other, place in places.items() if other != name}
        free = {place: _bare(heading) for place, heading in enumerate(row) if place not in taken}
        found = ([at for at in free if re.fullmatch(pattern, free[at])] for pattern in self.patterns[name])
        return next(filter(None, found), [])

    def _first_row(self, path: Path, openings: list[Opening], places: dict[str, int]) -> Layout:
        numbers = [place for name, place in places.items() if name in self.numeric]
        rows = [
            (line, delimiter in ", ", delimiter == " ", delimiter)
            for delimiter, line, row in openings
            if len(row) > max(places.values()) and all(NUMBER.fullmatch(row[place]) for place in numbers)
        ]
        if not rows:
            raise InputError(
                f"{path}: no row near the top has {max(places.values()) + 1} cells, with numbers in columns "
                f"{' and '.join(str(place + 1) for place in numbers)}. Check {self.setting}."
            )
        # Commas and spaces also occur inside cells, so the other delimiters come first.
        line, *_, delimiter = min(rows)
        return Layout(delimiter, line, places, None)

    def _no_header(self, path: Path, openings: list[Opening], numbered: dict[str, int]) -> InputError:
        def fit(opening: Opening) -> tuple[bool, int, int]:
            delimiter, _, row = opening
            return len(row) > 1 and delimiter != " ", len(self._places(row, numbered)), sum(map(bool, row))

        _, line, row = max(openings, key=fit)
        places, seen = self._places(row, numbered), f"Line {line} has {', '.join(row)[:200]}."
        for name, heading in self.chosen.items():
            if name not in places:
                return InputError(f'{path} has no column "{heading}" for {self.setting}.{name}. {seen}')
        needed = max(self.needs, key=lambda names: len(places.keys() & set(names)))
        example = ", ".join(f"{name} = {number}" for number, name in enumerate(needed, 1))
        advice = f" Give their headings or numbers, as in {self.setting} = {{ {example} }}."
        return InputError(
            f"{path}: found no header row with the columns {', '.join(needed[:-1])} and {needed[-1]}. "
            f"{seen}{advice if self.setting else ''}"
        )
