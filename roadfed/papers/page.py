"""A reproduction's page. All that this package takes from the reports comes through here."""

from collections.abc import Sequence
from html import escape

from roadfed.papers.comparison import Section, Spread, Table
from roadfed.papers.study import Study
from roadfed.reports.page import page
from roadfed.reports.plots import BLUE, GREEN, LEGEND, ORANGE, axis

__all__ = ["COLOURS", "LEGEND", "axis", "render"]

COLOURS = BLUE, ORANGE, GREEN, "#8a4fbf"
DASH = "\N{EN DASH}"
STYLE = """<style>
  .beside { overflow-x: auto; margin: 1rem 0; }
  .beside table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
  .beside th, .beside td { padding: .3rem .7rem; border-bottom: 1px solid #dfe3e8; text-align: right; }
  .beside tr > :first-child { text-align: left; padding-left: 0; }
  .beside tbody th { font-weight: normal; white-space: nowrap; }
  .beside .theirs { background: #f2f4f7; }
  .beside .remark { text-align: left; color: #4b5563; min-width: 16rem; }
  .beside small { color: #4b5563; display: block; white-space: nowrap; }
</style>"""


def render(study: Study, sections: Sequence[Section], remarks: Sequence[str]) -> str:
    parts = {
        section.heading: (
            escape(section.note) + "".join(map(_table, section.tables)) + STYLE * (not place),
            {name: plot.figure for name, plot in section.plots.items()},
        )
        for place, section in enumerate(sections)
    }
    spread = (
        f"Ours are means of {study.repeats} seeds, with the lowest and the highest below them and as bars."
        if study.repeats > 1
        else "Ours are from one seed, so they have no spread."
    )
    message = [
        *remarks,
        f"Published values are from {study.paper.source}, and a dash means that we know none.",
        spread,
        "comparison.csv has the tables, and figures/ the points of each plot.",
    ]
    title = f"{study.paper.name}: " + ("a quick run, not comparable" if study.quick else "ours beside theirs")
    settings = "\n".join(f"# The first case of {name}\n{own[0].toml()}" for name, own in study.cases.items())
    return page(title, " ".join(message), {}, parts, "Settings", settings)


def _table(table: Table) -> str:
    has_notes = any(row.note for row in table.rows)

    def line(tag: str, first: str, theirs: str, ours: Sequence[str], note: str) -> str:
        cells = "".join(f"<{tag}>{cell}</{tag}>" for cell in ours)
        last = f'<{tag} class="remark">{escape(note)}</{tag}>' * has_notes
        return f'<tr><th>{escape(first)}</th><{tag} class="theirs">{escape(theirs)}</{tag}>{cells}{last}</tr>'

    head = line("th", table.measure, "Published", [escape(name) for name in table.columns], "Note")
    body = "".join(
        line("td", row.case, row.published or DASH, [_cell(own, table.form) for own in row.ours], row.note)
        for row in table.rows
    )
    return f'<div class="beside"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _cell(ours: Spread | None, form: str) -> str:
    return f"{ours.mean:{form}}<small>{ours.interval(form)}</small>" if ours else "none"
