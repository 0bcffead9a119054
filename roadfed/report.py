"""`report.html`: one page that opens offline."""

import html
import json
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from learning.arrays import Array
from roadfed.result import Result, why_lost
from scenarios.tracks import Tracks
from scenarios.world import World

BLUE, ORANGE, GREY = "#1f63b5", "#d9670b", "#c3c8cf"
MOST_LEGS, MOST_VEHICLES = 15_000, 5_000

Figure = dict[str, Any]


def render_report(result: Result, world: World) -> str:
    summary, scenario = result.summary, result.scenario
    moment = min(summary["simulated_seconds"], np.nextafter(world.tracks.duration, 0))
    figures = {
        "by-round": _accuracy(result, "round", "Round"),
        "by-time": _accuracy(result, "simulated_seconds", "Simulated time (s)"),
        "map": _map(result, world, moment),
    }
    cards = {
        "test accuracy": "\N{EN DASH}" if summary["accuracy"] is None else f"{summary['accuracy']:.2%}",
        "rounds": summary["rounds"],
        "simulated time": f"{summary['simulated_seconds']:,.1f} s",
        "updates accepted": f"{summary['updates_accepted']:,}",
        f"updates lost{why_lost(summary)}": f"{summary['updates_lost']:,}",
        "over the air": f"{(summary['bytes_up'] + summary['bytes_down']) / 1e6:,.1f} MB",
    }
    return Template(files("roadfed").joinpath("report.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(
            f"{len(world.vehicles):,} vehicles and {len(world.rsus):,} RSUs, {summary['mode']} run"
        ),
        message=html.escape(summary["message"]),
        cards="".join(f"<div><b>{value}</b>{html.escape(label)}</div>" for label, value in cards.items()),
        moment=f"{moment:,.0f}",
        scenario=html.escape(scenario.toml()),
        # Escaped, so that no name can end the script element that holds it.
        figures=json.dumps(figures).replace("<", "\\u003c"),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
    )


def _accuracy(result: Result, column: str, title: str) -> Figure:
    rounds = result.rounds.dropna(subset="accuracy")
    curve = {
        "x": rounds[column].tolist(),
        "y": rounds["accuracy"].tolist(),
        "mode": "lines+markers" if len(rounds) <= 50 else "lines",
        "line": {"color": BLUE},
        "hovertemplate": "%{x:,.4~r}: %{y:.2%}<extra></extra>",
    }
    layout = {
        "xaxis": {"title": {"text": title}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": "Test accuracy"}, "tickformat": ".0%", "range": [0, 1.02]},
    }
    return {"data": [curve], "layout": layout}


def _map(result: Result, world: World, moment: float) -> Figure:
    sites, reach, updates = world.sites, world.radio.range, result.updates
    accepted = updates.loc[updates["fate"] == "accepted", "rsu"].value_counts()
    # Plotly reads its labels as markup.
    labels = [
        f"{html.escape(name, quote=False)}: {accepted.get(name, 0)} updates accepted" for name in sites.names
    ]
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
            for x, y in ([] if world.radio.is_ideal else sites.xy.tolist())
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
