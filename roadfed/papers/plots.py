"""The plots of a reproduction, each with the table that it is drawn from."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from roadfed.papers.comparison import Plot, over_seeds
from roadfed.papers.page import COLOURS, LEGEND, axis

MOST_MARKED = 30
INK = "#1c2330"


def percent(title: str) -> dict[str, Any]:
    return axis(title, tickformat=".0%", range=[-0.02, 1.04])


def lines(
    rows: pd.DataFrame,
    by: str,
    x: str,
    y: str,
    axes: tuple[dict[str, Any], dict[str, Any]],
    published: Mapping[Any, float] | None = None,
    bars: bool = False,
) -> Plot:
    """For each value of `by`, the mean of `y` over the seeds, with its range."""
    points, traces = over_seeds(rows, [by, x], y), list[dict[str, Any]]()
    for place, (name, own) in enumerate(points.groupby(by, sort=False)):
        own, colour = own.sort_values(x), COLOURS[place % len(COLOURS)]
        trace: dict[str, Any] = {"x": own[x].tolist(), "y": own["mean"].tolist(), "name": str(name)}
        if own["runs"].max() > 1:
            above, below = (own["high"] - own["mean"]).tolist(), (own["mean"] - own["low"]).tolist()
            spread = {"array": above, "arrayminus": below, "symmetric": False, "thickness": 1, "width": 0}
            trace["error_y"] = spread
        mode = "lines+markers" if len(own) <= MOST_MARKED else "lines"
        style = {"type": "bar"} if bars else {"mode": mode, "line": {"color": colour}}
        traces.append({**trace, **style, "marker": {"color": colour}})
    if published:
        marker = {"color": INK, "symbol": "diamond-open", "size": 11, "line": {"width": 2}}
        where = {"x": list(published), "y": list(published.values())}
        traces.append({**where, "name": "Published, other settings", "mode": "markers", "marker": marker})
        theirs = pd.DataFrame({by: "Published", x: where["x"], "mean": where["y"]})
        points = pd.concat([points, theirs], ignore_index=True).astype({"runs": "Int64"})
    layout = {"xaxis": axes[0], "yaxis": axes[1], "legend": LEGEND, "showlegend": True}
    return Plot({"data": traces, "layout": layout}, points)


def heat(cells: pd.DataFrame, measure: str, title: str) -> Plot:
    """The mean of `measure` over the seeds, at each `row` and `column` of an image."""
    points = over_seeds(cells, ["row", "column"], measure)
    image = {
        "type": "heatmap",
        "z": points.pivot_table("mean", "row", "column").round(5).to_numpy().tolist(),
        "zmin": 0,
        "colorscale": [[0, "#ffffff"], [1, COLOURS[0]]],
        "colorbar": {"title": {"text": measure.capitalize()}, "thickness": 12},
    }
    plain = {"showgrid": False, "zeroline": False, "constrain": "domain"}
    layout = {"xaxis": axis(title, **plain), "yaxis": {"autorange": "reversed", "scaleanchor": "x", **plain}}
    return Plot({"data": [image], "layout": layout}, points)
