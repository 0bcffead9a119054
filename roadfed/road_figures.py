"""The report's plots of the road, and of the updates that it lost."""

import numpy as np

from broker.contract import Seconds
from learning.arrays import Array
from roadfed.figures import BLUE, LEGEND, Figure, axis, text
from roadfed.result import Result
from scenarios.world import World

MOMENTS, BINS, MOST_RSUS = 120, 40, 150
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


def _bars(values: Array, low: float, high: float, x: str, y: str) -> Figure:
    counts, edges = np.histogram(values, BINS, (low, max(high, low + 1e-3)))
    bars = {
        "type": "bar",
        "x": ((edges[:-1] + edges[1:]) / 2).round(4).tolist(),
        "y": counts.tolist(),
        "marker": {"color": BLUE},
        "hovertemplate": "%{y:,} at about %{x:,.3~r} s<extra></extra>",
    }
    return {"data": [bars], "layout": {"xaxis": axis(x), "yaxis": axis(y), "bargap": 0.05}}


def contact_times(world: World, until: Seconds) -> Figure:
    """The last bar also holds the longest hundredth."""
    contacts = world.contacts
    lengths = (contacts.end - contacts.start)[contacts.start < until]
    top = float(np.quantile(lengths, 0.99))
    return _bars(np.minimum(lengths, top), 0, top, "Time with one RSU (s)", "Contacts")


def handovers(world: World, until: Seconds) -> Figure:
    contacts = world.contacts
    return _bars(contacts.start[contacts.handovers], 0, until, "Simulated time (s)", "Handovers")


def occupancy(world: World, until: Seconds) -> Figure:
    """Of the busiest RSUs, if there are many."""
    contacts, moments = world.contacts, (np.arange(MOMENTS) + 0.5) * until / MOMENTS
    shape = len(world.rsus), MOMENTS + 1

    def passed(times: Array) -> Array:
        cells = contacts.rsu.astype(int) * shape[1] + np.searchsorted(moments, times)
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).cumsum(axis=1)[:, :-1]

    counts = passed(contacts.start) - passed(contacts.end)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_RSUS])
    cells = {
        "type": "heatmap",
        "x": moments.round(4).tolist(),
        "y": [text(world.sites.names[rsu]) for rsu in shown],
        "z": counts[shown].tolist(),
        "zmin": 0,
        "colorscale": [[0, "#ffffff"], [1, BLUE]],
        "colorbar": {"title": {"text": "Vehicles"}, "thickness": 12},
        "hovertemplate": "%{z} vehicles at %{y}, at %{x:,.4~r} s<extra></extra>",
    }
    rsus = axis("RSU", type="category", autorange="reversed", automargin=True)
    return {"data": [cells], "layout": {"xaxis": axis("Simulated time (s)"), "yaxis": rsus}}


def losses(result: Result) -> Figure:
    lost = result.updates[result.updates["fate"] != "accepted"]
    bars = []
    for fate, own in lost.groupby("fate"):
        counts = own["round"].value_counts().sort_index()
        bars.append({"type": "bar", "x": counts.index.tolist(), "y": counts.tolist(), "name": WHY[str(fate)]})
    last = max(len(result.rounds), int(lost["round"].max()))
    layout = {
        "xaxis": axis(
            "Round", range=[0.4, last + 0.6], tickformat="d", **({"dtick": 1} if last < 10 else {})
        ),
        "yaxis": axis("Updates lost"),
        "barmode": "stack",
        "legend": LEGEND,
        "showlegend": True,
    }
    return {"data": bars, "layout": layout}
