"""A view, which is all that a page shows as plain data, and the one HTML file that draws it."""

import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

from roadfed.reports.plots import Figure

MARK = '<meta name="generator" content="roadfed">'
MOST_ROWS = 500


@dataclass(frozen=True)
class Section:
    """One with nothing but a heading and a note is left out."""

    heading: str
    note: str = ""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    """By the id of the element that holds each."""
    table: Sequence[Sequence[str]] = ()
    """The first row has the headings."""
    map: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class View:
    title: str
    message: str = ""
    cards: Mapping[str, str] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    label: str = ""
    details: str = ""
    """Folded away under `label`."""
    warning: str = ""
    is_final: bool = True
    """Otherwise a live page goes on asking."""

    def json(self) -> str:
        sections = [
            vars(own) | {"table": _bounded(own.table)}
            for own in self.sections
            if own.figures or own.table or own.map
        ]
        # As pairs, since JavaScript reorders an object's keys that look like numbers.
        loose = json.dumps(vars(self) | {"sections": sections, "cards": list(self.cards.items())})
        # JSON has no NaN or infinity, and Plotly takes null for a gap.
        return json.dumps(json.loads(loose, parse_constant=lambda _: None), separators=(",", ":"))

    def html(self, live: bool = False) -> str:
        own = files("roadfed.reports")
        scripts = ["plot.js", "map.js", "page.js", *["live.js"] * live]
        return Template(own.joinpath("page.html").read_text("utf-8")).substitute(
            mark=MARK,
            title=html.escape(self.title),
            connect="'self'" if live else "'none'",
            style=own.joinpath("page.css").read_text("utf-8"),
            # Escaped, so that no name can end the script element that holds it.
            view=self.json().replace("<", "\\u003c"),
            plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8"),
            script="\n".join(own.joinpath(name).read_text("utf-8") for name in scripts),
        )


def _bounded(table: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    more = len(table) - 1 - MOST_ROWS
    return [*table[: MOST_ROWS + 1], [f"and {more:,} more"]] if more > 0 else table


def page(
    title: str,
    message: str,
    cards: Mapping[str, str],
    sections: Mapping[str, tuple[str, Mapping[str, Figure]]],
    label: str,
    details: str,
) -> str:
    """A page of plots alone. `sections` has, by heading, a note and the plots by id."""
    parts = [Section(heading, note, figures) for heading, (note, figures) in sections.items()]
    return View(title, message, cards, parts, label, details).html()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
