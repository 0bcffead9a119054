"""The view of several runs, or of a sweep."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from roadfed.reports import case_figures
from roadfed.reports.case_figures import FINALS, MOST_LINES
from roadfed.reports.cases import CONFIDENCE, Case, Study, interval, study
from roadfed.reports.learning_figures import ACROSS
from roadfed.reports.members import DONE, FAILED, UNFINISHED, Member, sweep_members
from roadfed.reports.page import Section, View, counted
from roadfed.reports.plots import MEASURES, SHARES, Figure

MOST_AXES = 4
INTERVAL = f"{CONFIDENCE:.0%} confidence interval"


def sweep_view(folder: Path) -> View:
    keys, members = sweep_members(folder)
    return comparison_view(members, keys)


def comparison_view(members: Sequence[Member], varied: Sequence[str] | None = None) -> View:
    """`varied` are the keys of the sweep that the members are from, if they are all from one."""
    own, counts = study(members, varied), Counter(member.status for member in members)
    measures = [name for name in FINALS if any(len(case.figures(name)) for case in own.cases)]
    scores = [name for name in measures if name in MEASURES]
    if scores:
        measures = [name for name in measures if name not in ("coverage", "handovers")]
    some = f" The first {MOST_LINES} cases are drawn." * (len(own.cases) > MOST_LINES)
    sections = [
        Section(
            "Cases",
            f"Means over finished runs, \N{PLUS-MINUS SIGN} half the {INTERVAL} if there are several.",
            table=_cases(own, measures) if members else (),
        ),
        Section("Left out", "These runs count in no figure.", table=_left_out(own)),
        Section(
            "Learning",
            f"A line is the mean over seeds, and its band the {INTERVAL}. "
            f"A run that has ended keeps its last score.{some}",
            _curves(own, scores),
        ),
        Section(
            "Final figures",
            f"Means over seeds, with the {INTERVAL}.",
            _finals(own, [*scores, "simulated_seconds"] if scores else measures),
        ),
        Section(
            "What privacy costs",
            f"A point is the mean of the runs at that epsilon, with the {INTERVAL}.",
            {
                name: case_figures.against_epsilon(own, name)
                for name in ("accuracy", "mae")
                if name in scores and "epsilon" in measures
            },
        ),
    ]
    runs = f"{counted(len(members), 'run')} in {counted(len(own.cases), 'case')}"
    cards = {"cases": f"{len(own.cases):,}", "runs done": f"{counts[DONE]:,} of {len(members):,}"}
    cards |= {status: f"{counts[status]:,}" for status in (FAILED, UNFINISHED) if counts[status]}
    missing = " and ".join(
        f"{counts[status]:,} {status}" for status in (FAILED, UNFINISHED) if counts[status]
    )
    return View(
        runs if varied is None else f"A sweep of {runs}",
        _sentence(own, scores or measures),
        cards,
        sections,
        warning=missing and f"The figures leave out runs: {missing}. They are listed below the cases.",
        # A sweep can always be taken up again.
        is_final=False,
    )


def _figure(case: Case, measure: str) -> str:
    if not len(values := case.figures(measure)):
        return "\N{EN DASH}"
    mean, half = map(float, interval(values))
    form = ".2%" if measure in SHARES else ",.0f" if abs(mean) >= 1000 else ".4g"
    if math.isnan(half) or values.min() == values.max():
        return format(mean, form)
    return f"{mean:{form}} \N{PLUS-MINUS SIGN} {half:{'.2g' if form == '.4g' and half < 99 else form}}"


def _sentence(own: Study, measures: list[str]) -> str:
    if not measures:
        return "No run is done, so there is nothing to compare yet."
    name = measures[0]
    cases = [case for case in own.cases if len(case.figures(name))]
    cases.sort(key=lambda case: float(case.figures(name).mean()))
    if len(cases) == 1:
        return f"{FINALS[name]} is {_figure(cases[0], name)} over {counted(len(cases[0].done), 'run')}."
    low, high = (f"{_figure(case, name)} ({case.label(own.keys)})" for case in (cases[0], cases[-1]))
    return f"{FINALS[name]} ranges from {low} to {high}."


def _cases(own: Study, measures: list[str]) -> list[list[str]]:
    rows = [[*own.keys, *(FINALS[name] for name in measures), "Runs"]]
    for case in own.cases:
        done, planned = len(case.done), len(case.members)
        runs = f"{done}" if done == planned else f"{done} of {planned}"
        rows.append([*case.values.values(), *(_figure(case, name) for name in measures), runs])
    return rows


def _left_out(own: Study) -> list[list[str]]:
    rows = [
        [*case.values.values(), str(member.settings.get("seed", "")), member.status, member.why, member.name]
        for status in (FAILED, UNFINISHED)
        for case in own.cases
        for member in case.members
        if member.status == status
    ]
    return [[*own.keys, "Seed", "Status", "Why", "Folder"], *rows] if rows else []


def _curves(own: Study, scores: list[str]) -> dict[str, Figure]:
    plots = {
        f"{measure}-by-{name}": case_figures.curves(own, column, measure)
        for measure in scores
        for name, column in ACROSS.items()
    }
    return {name: plot for name, plot in plots.items() if plot}


def _finals(own: Study, measures: list[str]) -> dict[str, Figure]:
    return {
        f"{measure}-against-{key.replace('.', '-')}": case_figures.final(own, key, measure)
        for key in own.axes[:MOST_AXES]
        for measure in measures
        if any(len(case.figures(measure)) for case in own.cases)
    }
