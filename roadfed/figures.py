"""The report's plots, as Plotly's plain data."""

import html
import math
from typing import Any

import numpy as np
import pandas as pd

from learning.arrays import Array
from roadfed.result import Result
from scenarios.tracks import Tracks
from scenarios.world import World

BLUE, ORANGE, GREY, GREEN = "#1f63b5", "#d9670b", "#c3c8cf", "#2d8659"
MOST_LEGS, MOST_VEHICLES, MOST_CLASSES = 15_000, 5_000, 200
MOST_TRUST_MARKS = 20_000
LEGEND = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}

Figure = dict[str, Any]


def axis(title: str, **more: Any) -> Figure:
    return {"title": {"text": title}, **more}


def share_axis(title: str) -> Figure:
    return axis(title, tickformat=".0%", range=[0, 1.02])


def values(column: "pd.Series[Any]") -> list[Any]:
    return [value if math.isfinite(value) else None for value in column.tolist()]


def text(name: str) -> str:
    """Plotly reads its labels as markup."""
    return html.escape(name, quote=False)


def learning_curve(result: Result, column: str, title: str) -> Figure:
    rounds = result.rounds.dropna(subset="loss")
    has_classes = bool(len(result.classes))
    curves = [
        {
            "x": rounds[column].tolist(),
            "y": values(rounds[measure]),
            "name": name,
            "mode": "lines+markers" if len(rounds) <= 50 else "lines",
            "line": {"color": colour},
            "hovertemplate": f"%{{x:,.4~r}}: %{{y:{'.2%' if has_classes else '.4~r'}}}<extra></extra>",
        }
        for measure, name, colour in (
            ("accuracy", "Accuracy", BLUE),
            ("mae", "Mean absolute error", BLUE),
            ("attack_success_rate", "Attack success", ORANGE),
        )
        if rounds[measure].notna().any()
    ]
    layout = {
        "xaxis": axis(title, rangemode="tozero"),
        "yaxis": (share_axis if has_classes else axis)("On the test records"),
        "legend": LEGEND,
    }
    return {"data": curves, "layout": layout | {"showlegend": True}}


def class_scores(result: Result) -> Figure:
    classes = result.classes.head(MOST_CLASSES)
    marks = [
        {
            "x": classes["class"].tolist(),
            "y": values(classes[measure]),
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


def confusion(result: Result) -> Figure:
    shown = range(min(len(result.classes), MOST_CLASSES))
    counts = result.confusion.query(f"actual < {len(shown)} and predicted < {len(shown)}")
    matrix = np.zeros((len(shown), len(shown)))
    matrix[counts["actual"], counts["predicted"]] = counts["records"]
    shares = matrix / np.maximum(result.classes["records"].to_numpy()[: len(shown), None], 1)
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


def spread(result: Result) -> Figure:
    bars = {
        "type": "histogram",
        "x": result.vehicles["accuracy"].dropna().round(5).tolist(),
        "nbinsx": 30,
        "marker": {"color": BLUE},
    }
    layout = {
        "xaxis": axis("Accuracy in the vehicle's own mix of classes", tickformat=".1%"),
        "yaxis": axis("Vehicles"),
    }
    return {"data": [bars], "layout": layout}


def trust(result: Result) -> Figure:
    """A thin line for each vehicle, and the mean of each side."""
    judged = result.updates.dropna(subset="trust").merge(result.vehicles[["vehicle", "attacker"]])
    lines = []
    for attacker, side in judged.groupby("attacker"):
        name, colour = ("Attackers", ORANGE) if attacker else ("Honest", BLUE)
        some = side["vehicle"].unique()[:: len(side) // MOST_TRUST_MARKS + 1]
        points: list[tuple[Any, ...]] = []
        for vehicle, own in side[side["vehicle"].isin(some)].groupby("vehicle"):
            points += [
                (r, round(t, 3), text(str(vehicle))) for r, t in zip(own["round"], own["trust"], strict=True)
            ]
            points.append((None, None, None))
        x, y, names = zip(*points, strict=True)
        each = {
            "x": x,
            "y": y,
            "text": names,
            "mode": "lines+markers",
            "opacity": 0.25,
            "marker": {"size": 4},
        }
        mean = side.groupby("round")["trust"].mean()
        lines += [
            {
                **each,
                "line": {"color": colour, "width": 1},
                "showlegend": False,
                "hovertemplate": "%{text}: %{y}<extra></extra>",
            },
            {
                "x": mean.index.tolist(),
                "y": mean.tolist(),
                "name": f"{name}, mean",
                "mode": "lines",
                "line": {"color": colour, "width": 3},
            },
        ]
    layout = {
        "xaxis": axis("Round"),
        "yaxis": axis("Trust", range=[-0.03, 1.03]),
        "legend": LEGEND,
        "showlegend": True,
    }
    return {"data": lines, "layout": layout}


def road_map(result: Result, world: World, moment: float) -> Figure:
    sites, reach, updates = world.sites, world.radio.range, result.updates
    accepted = updates.loc[updates["fate"] == "accepted", "rsu"].value_counts()
    labels = [f"{text(name)}: {accepted.get(name, 0)} updates accepted" for name in sites.names]
    data = [
        {
            **_points(_routes(world.tracks)),
            "name": "Routes",
            "mode": "lines",
            "line": {"color": GREY, "width": 1},
        },
        {
            **_points(_some(world.tracks.positions(moment), MOST_VEHICLES)),
            "name": "Vehicles",
            "marker": {"color": BLUE, "size": 5},
        },
        {
            **_points(sites.xy),
            "name": "RSUs",
            "marker": {"color": ORANGE, "size": 11, "symbol": "triangle-up"},
            "text": labels,
            "hoverinfo": "text",
        },
    ]
    disc = {"type": "circle", "layer": "below", "fillcolor": ORANGE, "opacity": 0.12, "line": {"width": 0}}
    layout = {
        "xaxis": {"title": {"text": "x (m)"}, "showgrid": False, "zeroline": False},
        "yaxis": {"title": {"text": "y (m)"}, "showgrid": False, "zeroline": False, "scaleanchor": "x"},
        "legend": {"orientation": "h", "y": 1.06},
        "shapes": [
            {**disc, "x0": x - reach, "x1": x + reach, "y0": y - reach, "y1": y + reach}
            for x, y in ([] if math.isinf(reach) else sites.xy.tolist())
        ],
    }
    return {"data": data, "layout": layout}


def _routes(tracks: Tracks) -> Array:
    """Some of the legs driven, with a gap after each."""
    legs = _some(tracks.legs, MOST_LEGS)
    ends = np.unique(np.hstack([tracks.xy[legs], tracks.xy[legs + 1]]).round(), axis=0)
    return np.hstack([ends, np.full((len(ends), 2), np.nan)]).reshape(-1, 2)


def _some(rows: Array, most: int) -> Array:
    return rows[:: len(rows) // most + 1]


def _points(xy: Array) -> Figure:
    x, y = np.where(np.isnan(xy), np.array(None), xy.round(1)).T.tolist()
    return {"x": x, "y": y, "mode": "markers", "hoverinfo": "skip"}
