"""The plots of the road, and of the updates that it lost."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from roadfed.reports.plots import BLUE, GREY, PALETTE, Figure, axis, figure, round_axis, text

MOST_BARS = 100
WHY = {
    "late": "late: not delivered before its round closed",
    "out-of-range": "out-of-range: its vehicle had no RSU",
    "handed-over": "handed-over: made for another RSU's model",
    "surplus": "surplus: the round had enough",
    "invalid": "invalid: malformed, or not finite",
    "distrusted": "distrusted: refused by the defence",
    "left-out": "left-out: ignored on purpose",
    "rsu-lost": "rsu-lost: its RSU or backhaul failed",
    "unfinished": "unfinished: the run ended first",
}


COLOURS = dict(zip(WHY, (*PALETTE, GREY), strict=True))


def road(counts: Mapping[str, Any]) -> dict[str, Figure]:
    """From the counts in `map.json`."""
    plots = {"occupancy": _occupancy(counts["occupancy"])} if "occupancy" in counts else {}
    for name, across in (("contacts", "Time with one RSU (s)"), ("handovers", "Simulated time (s)")):
        if name in counts:
            bars = {
                "type": "bar",
                "x": counts[name]["seconds"],
                "y": counts[name]["counts"],
                "marker": {"color": BLUE},
                "hovertemplate": "%{y:,} at about %{x:,.3~r} s<extra></extra>",
            }
            plots[name] = figure([bars], axis(across), axis(name.capitalize()), bargap=0.05, showlegend=False)
    return plots


def _occupancy(counts: Mapping[str, Any]) -> Figure:
    cells = {
        "type": "heatmap",
        "x": counts["seconds"],
        "y": [text(name) for name in counts["rsus"]],
        "z": counts["counts"],
        "zmin": 0,
        "zmax": max(1, *map(max, counts["counts"])),
        "colorscale": [[0, "#ffffff"], [1, BLUE]],
        "colorbar": {"title": {"text": "Vehicles"}, "thickness": 12},
        "hovertemplate": "%{z} vehicles at %{y}, at %{x:,.4~r} s<extra></extra>",
    }
    rsus = axis("RSU", type="category", autorange="reversed")
    plot = figure([cells], axis("Simulated time (s)"), rsus, showlegend=False)
    return plot | {"wide": True, "height": min(160 + 16 * len(counts["rsus"]), 660)}


def losses(lost: pd.DataFrame, rounds: int) -> Figure:
    last, bars = max(rounds, int(lost["round"].max())), []
    width = math.ceil(last / MOST_BARS)
    middles = (lost["round"] - 1) // width * width + (width + 1) / 2
    for fate, own in middles.groupby(lost["fate"]):
        counts = own.value_counts().sort_index()
        bars.append(
            {
                "type": "bar",
                "x": counts.index.tolist(),
                "y": counts.tolist(),
                "width": 0.8 * width,
                "name": WHY.get(str(fate), text(str(fate))),
                "marker": {"color": COLOURS.get(str(fate))},
            }
        )
    # A range that grew with the run would undo the zoom of a live page's reader.
    across = round_axis(last, autorangeoptions={"include": [0.5, last + 0.5]})
    up = axis("Updates lost" + f" in {width} rounds" * (width > 1))
    return figure(bars, across, up, barmode="stack")
