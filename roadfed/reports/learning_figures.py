"""The plots of what a run learnt, and from whom."""

import numpy as np
import pandas as pd

from roadfed.reports.plots import (
    BLUE,
    GREEN,
    LEGEND,
    MEASURES,
    ORANGE,
    PURPLE,
    Figure,
    axis,
    figure,
    line,
    round_axis,
    score_axis,
    share_axis,
    text,
    thinned,
)
from roadfed.reports.reading import Run

MOST_CLASSES, MOST_TRUST_MARKS, MOST_MARKERS = 200, 3000, 50
COLOURS = {"accuracy": BLUE, "mae": BLUE, "attack_success_rate": ORANGE, "metric": PURPLE}
ACROSS = {"round": "round", "time": "simulated_seconds", "bytes": "megabytes"}
"""What learning is plotted against: the plot's name, and the column of `Run.rounds`."""


def progress_axis(column: str, last_round: float, link: str) -> Figure:
    if column == "round":
        return round_axis(last_round, rangemode="tozero")
    sent = {"road": "Sent over the air (MB)", "backhaul": "Sent over the backhaul (MB)"}.get(
        link, "Sent (MB)"
    )
    return axis("Simulated time (s)" if column == "simulated_seconds" else sent, rangemode="tozero")


def learning_curves(run: Run) -> dict[str, Figure]:
    measures = [name for name in MEASURES if run.rounds[name].notna().any()]
    usual = [name for name in measures if name != "metric"]
    curves = {f"by-{name}": _curves(run, column, usual) for name, column in ACROSS.items() if usual}
    if "metric" in measures:
        curves["metric"] = _curves(run, "round", ["metric"])
    return {name: own for name, own in curves.items() if any(own["data"][0]["x"])}


def _curves(run: Run, column: str, measures: list[str]) -> Figure:
    are_shares, curves = "accuracy" in measures, []
    for measure in measures:
        rounds = thinned(run.rounds.dropna(subset=[measure, column]))
        curves.append(
            line(rounds[column], rounds[measure], MEASURES[measure], COLOURS[measure])
            | {
                "mode": "lines+markers" if len(rounds) <= MOST_MARKERS else "lines",
                "hovertemplate": f"%{{x:,.4~r}}: %{{y:{'.2%' if are_shares else '.4~r'}}}<extra></extra>",
            }
        )
    up = (score_axis if are_shares else axis)("On the test records")
    return figure(curves, progress_axis(column, len(run.rounds), run.link), up)


def class_scores(run: Run) -> Figure:
    classes = run.table("classes").head(MOST_CLASSES)
    marks = [
        {
            "x": classes["class"].tolist(),
            "y": classes[measure].tolist(),
            "name": name,
            "type": "bar",
            "marker": {"color": colour},
            "hovertemplate": "class %{x}: %{y:.1%}",
        }
        for measure, name, colour in (
            ("precision", "Precision", BLUE),
            ("recall", "Recall", ORANGE),
            ("f1", "F1", GREEN),
        )
    ]
    layout = {
        "xaxis": axis("Class", type="category"),
        "yaxis": share_axis("On the test records"),
        "legend": LEGEND,
    }
    return {"data": marks, "layout": layout}


def confusion(run: Run) -> Figure:
    classes = run.table("classes")
    shown = range(min(len(classes), MOST_CLASSES))
    counts = run.table("confusion").query(f"actual < {len(shown)} and predicted < {len(shown)}")
    matrix = np.zeros((len(shown), len(shown)))
    matrix[counts["actual"], counts["predicted"]] = counts["records"]
    shares = matrix / np.maximum(classes["records"].to_numpy()[: len(shown), None], 1)
    cells = {
        "type": "heatmap",
        "x": list(shown),
        "y": list(shown),
        "z": shares.round(4).tolist(),
        "zmin": 0,
        "zmax": 1,
        # Steep at first, so that a few per cent of mistakes show.
        "colorscale": [[0, "#ffffff"], [0.05, "#b5d0ee"], [1, BLUE]],
        "colorbar": {"tickformat": ".0%", "thickness": 12},
        "hovertemplate": "%{z:.1%} of class %{y} taken for %{x}<extra></extra>",
    }
    layout = {
        "xaxis": axis("Predicted", type="category"),
        "yaxis": axis("Actual", type="category", autorange="reversed"),
    }
    return {"data": [cells], "layout": layout}


def spread(accuracies: "pd.Series[float]") -> Figure:
    low, high = accuracies.min(), accuracies.max()
    counts, edges = np.histogram(accuracies, 30, (min(low, high - 1e-3), high))
    bars = {
        "type": "bar",
        "x": ((edges[:-1] + edges[1:]) / 2).tolist(),
        "y": counts.tolist(),
        "marker": {"color": BLUE},
    }
    across = axis("Accuracy in a vehicle's own classes", tickformat=".1%")
    return figure([bars], across, axis("Vehicles"), showlegend=False, bargap=0.05)


def trust(run: Run) -> Figure:
    """A thin line for each vehicle, or for some of many, and the mean of each side."""
    judged = run.table("updates").dropna(subset="trust")
    vehicles, lines = run.table("vehicles"), []
    attackers = vehicles.loc[vehicles["attacker"], "vehicle"] if len(vehicles) else []
    for attacker, side in judged.groupby(judged["vehicle"].isin(attackers)):
        name, colour = ("Attackers", ORANGE) if attacker else ("Honest", BLUE)
        some = side["vehicle"].unique()[:: len(side) // MOST_TRUST_MARKS + 1]
        marks = thinned(side[side["vehicle"].isin(some)], MOST_TRUST_MARKS).sort_values(["vehicle", "round"])
        points: list[tuple[float | None, float | None, str | None]] = []
        for number, value, vehicle in zip(marks["round"], marks["trust"], marks["vehicle"], strict=True):
            if points and points[-1][2] != text(vehicle):
                points.append((None, None, None))
            points.append((number, round(value, 3), text(vehicle)))
        x, y, names = zip(*points, strict=True)
        each = {
            "text": names,
            "mode": "lines+markers",
            "opacity": 0.25,
            "marker": {"size": 4},
            "showlegend": False,
            "hovertemplate": "%{text}: %{y}<extra></extra>",
        }
        mean = thinned(side.groupby("round")["trust"].mean().reset_index())
        lines += [
            line(x, y, name, colour, width=1) | each,
            line(mean["round"], mean["trust"], f"{name}, mean", colour, width=3),
        ]
    return figure(lines, round_axis(judged["round"].max()), axis("Trust", range=[-0.03, 1.03]))
