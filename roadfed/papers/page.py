"""A reproduction's page. All that this package takes from the reports comes through here."""

from collections.abc import Iterator, Sequence

from roadfed.papers.comparison import Section, Spread, Table
from roadfed.papers.study import Study
from roadfed.reports import page
from roadfed.reports.plots import LEGEND, axis
from roadfed.reports.plots import PALETTE as COLOURS

__all__ = ["COLOURS", "LEGEND", "axis", "render"]


def render(study: Study, sections: Sequence[Section], remarks: Sequence[str]) -> str:
    spread = (
        f"Ours are means of {study.repeats} seeds, with the lowest and the highest in brackets and as bars."
        if study.repeats > 1
        else "Ours are from one seed, so they have no spread."
    )
    return page.View(
        f"{study.paper.name}: " + ("a quick run, not comparable" if study.quick else "ours beside theirs"),
        f"Published values are from {study.paper.source}, and a dash means that we know none. {spread} "
        "comparison.csv has the tables, and figures/ the points of each plot.",
        sections=[part for section in sections for part in _parts(section)],
        label="Settings",
        details="\n".join(f"# The first case of {n}\n{own[0].toml()}" for n, own in study.cases.items()),
        warning=" ".join(remarks),
    ).html()


def _parts(section: Section) -> Iterator[page.Section]:
    """A page's section holds one table, so each further one gets its own."""
    figures = {name: plot.figure for name, plot in section.plots.items()}
    first = _rows(section.tables[0]) if section.tables else ()
    yield page.Section(section.heading, section.note, figures, first)
    for table in section.tables[1:]:
        yield page.Section(table.measure, "From the same runs, with the same caveats.", table=_rows(table))


def _rows(table: Table) -> list[list[str]]:
    rows = [[table.measure, "Published", *table.columns, "Note"]] + [
        [row.case, row.published or "\N{EN DASH}", *(_cell(own, table.form) for own in row.ours), row.note]
        for row in table.rows
    ]
    return rows if any(row.note for row in table.rows) else [row[:-1] for row in rows]


def _cell(ours: Spread | None, form: str) -> str:
    if ours is None:
        return "none"
    return f"{ours.mean:{form}}" + f" ({ours.interval(form)})" * (ours.count > 1)
