"""The plots of privacy, the agent and forecasts, as Plotly's plain data."""

from collections.abc import Sequence

import pandas as pd

from learning.features import CELLS, ORIENTATIONS
from roadfed.figures import BLUE, GREEN, GREY, LEGEND, ORANGE, Figure, axis, share_axis, text, values
from roadfed.result import RIVALS, Result

DARK = "#4b5563"
COLOURS = {
    "none": DARK,
    "gaussian": BLUE,
    "laplace": GREEN,
    "lrp-laplace": ORANGE,
    "input-laplace": "#8a4fbf",
}
DASHES = ("solid", "dot", "dashdot", "longdash")
MOST_GROUPS = 50


def _line(x: Sequence[float], y: list[float], name: str, colour: str, **style: object) -> Figure:
    return {"x": x, "y": y, "name": name, "mode": "lines", "line": {"color": colour, **style}}


def _figure(data: list[Figure], x: Figure, y: Figure) -> Figure:
    return {"data": data, "layout": {"xaxis": x, "yaxis": y, "legend": LEGEND, "showlegend": True}}


def epsilon_over_time(result: Result) -> Figure:
    rounds, cap = result.rounds, result.scenario.privacy.epsilon
    time = rounds["simulated_seconds"].tolist()
    lines = [
        _line([0, *time[-1:]], [cap, cap], "Cap", DARK, dash="dash", width=1),
        _line(time, values(rounds["epsilon"]), "Guaranteed", BLUE, shape="hv"),
    ]
    if result.summary["alarms"] is not None:
        lines.append(
            _line(time, values(rounds["epsilon_realised"]), "At the agent's levels", GREEN, shape="hv")
        )
        lines.append(_line(time, values(rounds["level"]), "Level", ORANGE, shape="vh"))
    return _figure(lines, axis("Simulated time (s)", rangemode="tozero"), axis("Epsilon", rangemode="tozero"))


def alarms(result: Result) -> Figure:
    rounds = result.rounds
    raised = rounds[rounds["alarm"].astype(bool)]
    marks = {
        "x": raised["round"].tolist(),
        "y": values(raised["validation_loss"]),
        "name": "Alarm: back to the last good model",
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 11, "symbol": "x"},
    }
    loss = _line(rounds["round"].tolist(), values(rounds["validation_loss"]), "Validation loss", BLUE)
    return _figure([loss, marks], axis("Round"), axis("Loss", rangemode="tozero"))


def relevance_map(result: Result) -> Figure:
    """Summed over an image's channels, or over the directions of `oriented-gradients`."""
    shares, shape = result.relevance["epsilon"].to_numpy(), result.summary["input_shape"]
    if result.scenario.model.name == "oriented-gradients":
        shape = [ORIENTATIONS, CELLS, CELLS]
    if len(shape) != 3:
        bars = {"type": "bar", "y": shares.tolist(), "marker": {"color": BLUE}}
        return {"data": [bars], "layout": {"xaxis": axis("Feature"), "yaxis": axis("Epsilon, by relevance")}}
    cells = {
        "type": "heatmap",
        "z": shares.reshape(shape).sum(axis=0).round(5).tolist(),
        "zmin": 0,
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


def rewards(earned: list[float]) -> Figure:
    episodes = list(range(1, len(earned) + 1))
    mean = pd.Series(earned).rolling(max(len(earned) // 10, 1), min_periods=1).mean().tolist()
    lines = [
        _line(episodes, earned, "Each episode", GREY, width=1),
        _line(episodes, mean, "Running mean", BLUE),
    ]
    return _figure(lines, axis("Episode of the tuning"), axis("The agent's cumulative reward"))


def errors_by_group(result: Result) -> Figure:
    groups = result.groups.head(MOST_GROUPS)
    bars = [
        {
            "type": "bar",
            "x": [text(str(name)) for name in groups["group"]],
            "y": values(groups[column]),
            "name": name[0].upper() + name[1:],
            "marker": {"color": colour},
        }
        for (column, name), colour in zip(RIVALS.items(), (BLUE, ORANGE, GREY, DARK), strict=True)
        if column in groups
    ]
    measure = "Share of test records missed" if result.summary["mae"] is None else "Mean absolute error"
    return _figure(bars, axis("Group", type="category"), axis(measure))


def waits(result: Result) -> Figure:
    shares = [percent / 100 for percent in range(101)]
    milliseconds = values(1000 * result.predictions["seconds"].quantile(shares))
    line = _line(milliseconds, shares, "Requests answered", BLUE)
    return _figure(
        [line], axis("Wait for a prediction (ms)", rangemode="tozero"), share_axis("Within this time")
    )


def score_against_epsilon(runs: pd.DataFrame, measure: str) -> Figure:
    """A line for each mechanism and model, through the means of runs with the same epsilon."""
    private, models, lines = runs["epsilon"].dropna(), list(runs["model"].unique()), []
    across = [private.min() / 1.5, private.max() * 1.5] if len(private) else [1, 10]
    for (mechanism, model), own in runs.groupby(["mechanism", "model"], sort=False):
        name = "no privacy" if mechanism == "none" else str(mechanism)
        name, dash = text(f"{name}, {model}" if len(models) > 1 else name), DASHES[models.index(model) % 4]
        if mechanism == "none":
            lines.append(_line(across, [own[measure].mean()] * 2, name, DARK, dash=dash, width=1))
            continue
        means = own.groupby(own["epsilon"].map(lambda e: float(f"{e:.2g}")))[["epsilon", measure]].mean()
        line = _line(
            values(means["epsilon"]), values(means[measure]), name, COLOURS[str(mechanism)], dash=dash
        )
        lines.append(line | {"mode": "lines+markers"})
    y = (
        share_axis("Test accuracy")
        if measure == "accuracy"
        else axis("Mean absolute error", rangemode="tozero")
    )
    figure = _figure(lines, axis("Epsilon, for a record over the whole run", type="log"), y)
    figure["layout"]["legend"] = {"orientation": "h", "y": -0.2}
    return figure
