"""The plots that compare cases."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from learning.arrays import Array
from roadfed.reports.cases import Case, Study, interval
from roadfed.reports.learning_figures import progress_axis
from roadfed.reports.members import Member
from roadfed.reports.plots import (
    BLUE,
    DARK,
    DASHES,
    GREEN,
    MEASURES,
    ORANGE,
    PALETTE,
    PURPLE,
    SHARES,
    Figure,
    axis,
    figure,
    line,
    score_axis,
    text,
)

MOST_LINES, MOST_STEPS, MOST_VALUES = len(PALETTE) * len(DASHES), 200, 200
FINALS = {
    **MEASURES,
    "epsilon": "Epsilon",
    "rounds": "Rounds",
    "simulated_seconds": "Simulated time (s)",
    "megabytes": "Sent (MB)",
    "coverage": "Coverage",
    "handovers": "Handovers",
}
MECHANISMS = {"gaussian": BLUE, "laplace": GREEN, "lrp-laplace": ORANGE, "input-laplace": PURPLE}


def _style(number: int) -> tuple[str, str]:
    return PALETTE[number % len(PALETTE)], DASHES[number // len(PALETTE) % len(DASHES)]


def _up(measure: str) -> Figure:
    if measure in SHARES:
        return score_axis(FINALS[measure])
    return axis(FINALS[measure], rangemode="normal" if measure in MEASURES else "tozero")


def _compared(data: list[Figure], across: Figure, up: Figure, keys: Sequence[str], **layout: Any) -> Figure:
    """The legend is in the figure, so that an export explains itself, and the figure grows to hold it."""
    names = sum(own.get("showlegend", True) for own in data) if keys else 0
    title = {"text": text(", ".join(keys)), "side": "top", "font": {"size": 11, "color": DARK}}
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "title": title, "tracegroupgap": 0}
    plot = figure(data, across, up, legend=legend, showlegend=bool(names), **layout)
    return plot | {"height": 340 + 19 * min(names, 16)}


def _name(case: Case, keys: Sequence[str]) -> str:
    return text(", ".join(case.values[key] for key in keys))


def mean_curve(members: Sequence[Member], across: str, measure: str) -> tuple[Array, Array, Array] | None:
    """Places, means and half intervals. A run is interpolated between its scores, and keeps its last."""
    curves = [own.rounds[[across, measure]].dropna().to_numpy(float) for own in members]
    if not (curves := [own for own in curves if len(own)]):
        return None
    places = np.unique(np.concatenate([own[:, 0] for own in curves]))
    places = places[places >= max(own[0, 0] for own in curves)]
    places = places[np.linspace(0, len(places) - 1, min(len(places), MOST_STEPS)).round().astype(int)]
    scores = np.array([np.interp(places, *own.T) for own in curves])
    return places, *interval(scores)


def curves(study: Study, across: str, measure: str) -> Figure | None:
    bands, lines, last = [], [], 0.0
    for number, case in enumerate(study.cases[:MOST_LINES]):
        if not (found := mean_curve(case.done, across, measure)):
            continue
        (x, mean, half), (colour, dash) = found, _style(number)
        group, last = {"legendgroup": str(number), "uid": f"case{number}"}, max(last, x[-1])
        hover = f"%{{x:,.4~r}}: %{{y:{'.2%' if measure in SHARES else '.4~r'}}}"
        own = line(x, mean, _name(case, study.keys), colour, dash=dash)
        lines.append(own | group | {"hovertemplate": hover, "hoverlabel": {"namelength": -1}})
        if np.isfinite(half).all():
            edge = line([*x, *x[::-1]], np.r_[mean + half, (mean - half)[::-1]].round(6), "", colour, width=0)
            shade = {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "hoverinfo": "skip"}
            bands.append(edge | group | shade | {"showlegend": False, "uid": f"band{number}"})
    if not lines:
        return None
    links = {own.link for case in study.cases for own in case.done}
    x_axis = progress_axis(across, last, links.pop() if len(links) == 1 else "")
    return _compared(bands + lines, x_axis, _up(measure), study.keys)


def final(study: Study, key: str, measure: str) -> Figure:
    """Against one key, with a line for each combination of the others."""
    others, series = [own for own in study.axes if own != key], dict[str, list[Case]]()
    cases = [case for case in study.cases if len(case.figures(measure))]
    for case in cases:
        series.setdefault(_name(case, others), []).append(case)
    numbers = pd.to_numeric(pd.Series([case.values[key] for case in cases]), errors="coerce")
    is_number, data = bool(np.isfinite(numbers).all()), []
    for number, (name, own) in enumerate(list(series.items())[:MOST_LINES]):
        own = (sorted(own, key=lambda case: float(case.values[key])) if is_number else own)[:MOST_VALUES]
        x = [float(case.values[key]) if is_number else text(case.values[key]) for case in own]
        means, halves = np.array([interval(case.figures(measure)) for case in own]).T
        colour, dash = _style(number)
        data.append(
            line(x, means, name, colour, dash=dash)
            | {
                "mode": "lines+markers" if is_number else "markers",
                "marker": {"size": 8, "color": colour},
                "error_y": {"array": halves.tolist(), "thickness": 1.2},
            }
        )
    # Points that share a category stand side by side, or their bars would hide each other.
    layout = {} if is_number else {"scattermode": "group", "scattergap": 0.6}
    across = axis(text(key), type="category")
    if is_number:
        is_wide = numbers.min() > 0 and numbers.max() / numbers.min() >= 50
        across = axis(text(key), type="log" if is_wide else "linear")
        if numbers.nunique() <= 8:
            across["tickvals"] = sorted(numbers.unique().tolist())
    return _compared(data, across, _up(measure), others, **layout)


def against_epsilon(study: Study, measure: str) -> Figure:
    """A line for each mechanism, and whatever else differs, through the means of runs with one epsilon."""
    others = [key for key in study.axes if key not in ("privacy.mechanism", "privacy.epsilon")]
    rows = [
        (
            own.settings.get("privacy.mechanism", "none"),
            _name(case, others),
            own.figures.get("epsilon", math.nan),
            own.figures[measure],
        )
        for case in study.cases
        for own in case.done
        if measure in own.figures
    ]
    runs = pd.DataFrame(rows, columns=["mechanism", "variant", "epsilon", measure])
    private, variants, lines = runs["epsilon"].dropna(), list(runs["variant"].unique()), []
    across = [private.min() / 1.5, private.max() * 1.5] if len(private) else [1, 10]
    for (mechanism, variant), own in list(runs.groupby(["mechanism", "variant"], sort=False))[:MOST_LINES]:
        name = ("no privacy" if mechanism == "none" else text(str(mechanism))) + f", {variant}" * bool(others)
        dash = DASHES[variants.index(variant) % len(DASHES)]
        if mechanism == "none":
            lines.append(line(across, [own[measure].mean()] * 2, name, DARK, dash=dash, width=1))
            continue
        alike = own.groupby(own["epsilon"].map(lambda epsilon: float(f"{epsilon:.2g}")))
        means = alike[["epsilon", measure]].mean()
        halves = [float(interval(scores.to_numpy())[1]) for _, scores in alike[measure]]
        drawn = line(means["epsilon"], means[measure], name, MECHANISMS.get(str(mechanism), DARK), dash=dash)
        lines.append(drawn | {"mode": "lines+markers", "error_y": {"array": halves, "thickness": 1.2}})
    x_axis = axis("Epsilon, for a record over the whole run", type="log")
    return _compared(lines, x_axis, _up(measure), ["privacy.mechanism", *others])
