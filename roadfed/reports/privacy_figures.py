"""The plots of privacy, the agent and forecasts."""

import math
from collections.abc import Sequence

import pandas as pd

from learning.features import CELLS, ORIENTATIONS
from roadfed.reports.plots import (
    BLUE,
    DARK,
    GREEN,
    GREY,
    ORANGE,
    Figure,
    axis,
    figure,
    line,
    round_axis,
    text,
    thinned,
)
from roadfed.reports.reading import Run
from roadfed.result import RIVALS

MOST_GROUPS, MOST_PIXELS = 50, 256


def epsilon_over_time(run: Run) -> Figure:
    rounds, cap = thinned(run.rounds), run.settings.get("privacy.epsilon")
    time = rounds["simulated_seconds"].tolist()
    lines = [
        line([0, *time[-1:]], [cap, cap], "Cap", DARK, dash="dash", width=1),
        line(time, rounds["epsilon"], "Guaranteed", BLUE, shape="hv"),
    ]
    if "privacy.policy" in run.settings:
        lines.append(line(time, rounds["epsilon_realised"], "At the agent's levels", GREEN, shape="hv"))
        lines.append(line(time, rounds["level"], "Level", ORANGE, shape="vh"))
    return figure(lines, axis("Simulated time (s)", rangemode="tozero"), axis("Epsilon", rangemode="tozero"))


def alarms(run: Run) -> Figure:
    rounds, raised = thinned(run.rounds), thinned(run.rounds[run.rounds["alarm"].astype(bool)])
    marks = {
        "x": raised["round"].tolist(),
        "y": raised["validation_loss"].tolist(),
        "name": "Alarm: back to the last good model",
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 11, "symbol": "x"},
    }
    loss = line(rounds["round"], rounds["validation_loss"], "Validation loss", BLUE)
    return figure([loss, marks], round_axis(len(run.rounds)), axis("Loss", rangemode="tozero"))


def relevance_map(run: Run) -> Figure:
    """Summed over an image's channels, or over the directions of `oriented-gradients`."""
    shares, shape = run.table("relevance")["epsilon"].to_numpy(), run.summary["input_shape"]
    if run.settings.get("model.name") == "oriented-gradients":
        shape = [ORIENTATIONS, CELLS, CELLS]
    if len(shape) != 3 or math.prod(shape) != len(shares):
        some = thinned(run.table("relevance"))
        bars = {
            "type": "bar",
            "x": some.index.tolist(),
            "y": some["epsilon"].tolist(),
            "marker": {"color": BLUE},
        }
        return {"data": [bars], "layout": {"xaxis": axis("Feature"), "yaxis": axis("Epsilon, by relevance")}}
    step = max(shape[1:]) // MOST_PIXELS + 1
    pixels = shares.reshape(shape).sum(axis=0)[::step, ::step].round(5)
    cells = {
        "type": "heatmap",
        "z": pixels.tolist(),
        "zmin": 0,
        "zmax": float(pixels.max()),
        "colorscale": [[0, "#ffffff"], [1, BLUE]],
        "colorbar": {"title": {"text": "Epsilon"}, "thickness": 12},
        "hovertemplate": "%{z:.3~r}<extra></extra>",
    }
    plain = {"showgrid": False, "zeroline": False, "constrain": "domain"}
    layout = {
        "xaxis": axis("Where the budget goes: darker is less noise", **plain),
        "yaxis": {"autorange": "reversed", "scaleanchor": "x", **plain},
    }
    return {"data": [cells], "layout": layout}


def rewards(earned: Sequence[float]) -> Figure:
    each = pd.Series(earned, index=range(1, len(earned) + 1))
    mean = each.rolling(max(len(earned) // 10, 1), min_periods=1).mean()
    some = thinned(pd.DataFrame({"each": each, "mean": mean}))
    lines = [
        line(some.index, some["each"], "Each episode", GREY, width=1),
        line(some.index, some["mean"], "Running mean", BLUE),
    ]
    return figure(lines, axis("Episode of the tuning"), axis("The agent's cumulative reward"))


def errors_by_group(run: Run) -> Figure:
    groups = run.table("groups").head(MOST_GROUPS)
    bars = [
        {
            "type": "bar",
            "x": [text(str(name)) for name in groups["group"]],
            "y": groups[column].tolist(),
            "name": name[0].upper() + name[1:],
            "marker": {"color": colour},
        }
        for (column, name), colour in zip(RIVALS.items(), (BLUE, ORANGE, GREY, DARK), strict=True)
        if column in groups
    ]
    measure = "Share of test records missed" if run.summary["mae"] is None else "Mean absolute error"
    return figure(bars, axis("Group", type="category"), axis(measure))
