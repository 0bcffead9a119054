"""Where a run's time went: the timeline of one round, and the distributions of latency."""

import numpy as np
import pandas as pd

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
    share_axis,
    text,
    thinned,
)
from roadfed.reports.reading import Run

MOST_ROWS, MOST_BARS, ROW_PIXELS = 30, 600, 14
RED = "#d1224b"
"""With green for downloads, as on the map."""


def _stretches(run: Run) -> pd.DataFrame:
    """The transfers of those who learn, in order of `holder` and time."""
    sent = run.table("transfers")
    own = sent[sent["link"] == run.link]
    holder = own["sender"].where(own["direction"] == "up", own["receiver"])
    return own.assign(holder=holder).sort_values(["holder", "start", "end"], ignore_index=True)


def time_figures(run: Run) -> tuple[int | None, Figure | None, dict[str, Figure]]:
    """A typical round's number and timeline, if there is one; and the latencies' plots."""
    stretches, rounds = _stretches(run), run.rounds.dropna(subset="megabytes")
    ends = rounds["simulated_seconds"]
    starts = ends.shift(fill_value=0.0)
    busy = (ends - starts)[rounds["megabytes"].diff().fillna(rounds["megabytes"]) > 0]
    if not len(busy):
        return None, None, _latencies(run, stretches)
    at = busy.sort_values(kind="stable").index[len(busy) // 2]
    return (
        int(rounds["round"][at]),
        _timeline(run, stretches, starts[at], ends[at]),
        _latencies(run, stretches),
    )


def _timeline(run: Run, stretches: pd.DataFrame, opened: float, closed: float) -> Figure:
    def during(table: pd.DataFrame) -> pd.DataFrame:
        # On an ideal radio, a round's downloads take no time and fall on the last one's end.
        at_opening = (table["start"] == opened) & (table["direction"] == "down")
        at_close = (table["start"] == closed) & (table["direction"] == "up")
        return table[((table["end"] > opened) & (table["start"] < closed)) | at_opening | at_close]

    following = stretches.shift(-1)
    is_working = (
        (stretches["direction"] == "down")
        & (stretches["outcome"] == "complete")
        & (following["direction"] == "up")
        & (following["holder"] == stretches["holder"])
    )
    working = during(stretches.assign(start=stretches["end"], end=following["start"])[is_working])
    own, sent = during(stretches), run.table("transfers")
    holders = thinned(own.groupby("holder")["start"].min().sort_values(kind="stable").to_frame(), MOST_ROWS)
    rows = {name: row for row, name in enumerate(holders.index)}
    labels = [text(name) for name in rows]

    def bars(table: pd.DataFrame, name: str, colour: str, row: int | None = None) -> Figure:
        table = table.assign(row=table["holder"].map(rows) if row is None else row).dropna(subset="row")
        table = thinned(table, MOST_BARS)
        x = (table[["start", "end"]].clip(opened, closed) - opened).round(4).assign(gap=np.nan)
        # The ticks keep a transfer in sight however short it is.
        ticks = {"symbol": "line-ns", "size": 6, "line": {"width": 1, "color": colour}}
        more = {"mode": "lines+markers", "marker": ticks, "hovertemplate": "%{y}: %{x:.4~r} s"}
        return line(x.to_numpy().ravel(), table["row"].repeat(3), name, colour, width=8) | more

    broken = own[(own["outcome"] == "interrupted") & own["holder"].isin(list(rows)) & (own["end"] <= closed)]
    broken = thinned(broken, MOST_BARS)
    data = [
        bars(working, "Training and waiting", GREY),
        bars(own[own["direction"] == "down"], "Download", GREEN),
        bars(own[own["direction"] == "up"], "Upload", RED),
        line(broken["end"] - opened, broken["holder"].map(rows), "Link lost", "#000000")
        | {"mode": "markers", "marker": {"symbol": "x", "size": 8}},
    ]
    if run.link == "road":
        data.append(bars(during(sent[sent["link"] == "backhaul"]), "Backhaul", DARK, len(labels)))
        labels.append("all RSUs")
    down = {"tickvals": list(range(len(labels))), "ticktext": labels, "tickfont": {"size": 10}}
    across = axis("Since the last round ended (s)", autorangeoptions={"include": [0, closed - opened]})
    plot = figure(data, across, down | {"autorange": "reversed", "zeroline": False, "showgrid": False})
    return plot | {"wide": True, "height": 170 + ROW_PIXELS * len(labels)}


def transfer_seconds(stretches: pd.DataFrame) -> "pd.Series[float]":
    """Of one direction's completed transfers: from the first byte to the last, across interruptions."""
    before = stretches.shift()
    resumes = (stretches["offset"] > 0) & (before["holder"] == stretches["holder"])
    resumes &= before["outcome"] != "complete"
    began = stretches["start"].where(~resumes).ffill()
    return (stretches["end"] - began)[stretches["outcome"] == "complete"]


def _latencies(run: Run, stretches: pd.DataFrame) -> dict[str, Figure]:
    down, up = (transfer_seconds(stretches[stretches["direction"] == way]) for way in ("down", "up"))
    ends = run.rounds["simulated_seconds"]
    samples = {
        "transfers": ("A transfer (s)", [("Downloads", GREEN, down), ("Uploads", RED, up)]),
        "rounds": ("A round (s)", [("Rounds", BLUE, ends - ends.shift(fill_value=0.0))]),
        "waits": (
            "Wait for a prediction (ms)",
            [("Predictions", ORANGE, 1000 * run.table("predictions")["seconds"])],
        ),
    }
    plots = {}
    for name, (across, series) in samples.items():
        # On an ideal radio every transfer takes no time, and there is nothing to plot.
        if lines := [_distribution(*own) for own in series if own[2].any()]:
            # A few stragglers would press all the others against the axis.
            has_tail = any(own.max() > 10 * own.median() > 0 for *_, own in series)
            scale = {"type": "log"} if has_tail else {"rangemode": "tozero"}
            plots[name] = figure(lines, axis(across, **scale), share_axis("Done within this time"))
    return plots


def _distribution(name: str, colour: str, values: "pd.Series[float]") -> Figure:
    ordered = np.sort(values.to_numpy(float))
    steps = thinned(pd.DataFrame({"x": ordered, "y": np.arange(1, len(ordered) + 1) / len(ordered)}), 200)
    label = f"{name}, median {float(f'{np.median(ordered):.3g}'):g}"
    return line([ordered[0], *steps["x"]], [0, *steps["y"]], label, colour, shape="hv") | {
        "hovertemplate": "%{y:.0%} within %{x:.3~r}<extra></extra>"
    }
