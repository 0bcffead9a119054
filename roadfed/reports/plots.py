"""What all plots share. A figure is Plotly's plain data, with no WebGL trace, so that it exports as SVG."""

import html
from typing import Any

import numpy as np
import pandas as pd

BLUE, ORANGE, GREEN, PURPLE, GREY, DARK = "#1f63b5", "#d9670b", "#2d8659", "#8a4fbf", "#c3c8cf", "#4b5563"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, "#c42f4b", "#1596a8", "#8c6239", DARK)
DASHES = ("solid", "dot", "dashdot", "longdash")
LEGEND = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
MOST_POINTS = 1000

MEASURES = {
    "accuracy": "Test accuracy",
    "mae": "Mean absolute error",
    "attack_success_rate": "Attack success",
    "metric": "Your metric",
}
SHARES = ("accuracy", "attack_success_rate", "coverage")

Figure = dict[str, Any]


def axis(title: str, **more: Any) -> Figure:
    return {"title": {"text": title}, **more}


def share_axis(title: str) -> Figure:
    return axis(title, tickformat=".0%", range=[0, 1.02])


def score_axis(title: str) -> Figure:
    """For shares that differ by a few points, which the whole range would flatten."""
    return axis(title, tickformat=".2~%", autorangeoptions={"clipmin": -0.01, "clipmax": 1.01})


def round_axis(last: float, **more: Any) -> Figure:
    return axis("Round", tickformat=",d", **({"dtick": 1} if last < 10 else {}), **more)


def text(name: str) -> str:
    """Plotly reads its labels as markup."""
    return html.escape(name, quote=False)


def thinned(table: pd.DataFrame, most: int = MOST_POINTS) -> pd.DataFrame:
    """Evenly spaced rows, with the first and the last."""
    if len(table) <= most:
        return table
    return table.iloc[np.linspace(0, len(table) - 1, most).round().astype(int)]


def line(x: Any, y: Any, name: str, colour: str, **style: object) -> Figure:
    x, y = np.asarray(x).tolist(), np.asarray(y).tolist()
    mode = "lines" if len(x) > 1 else "markers"
    return {"x": x, "y": y, "name": name, "mode": mode, "line": {"color": colour, **style}}


def figure(data: list[Figure], x: Figure, y: Figure, **layout: Any) -> Figure:
    return {"data": data, "layout": {"xaxis": x, "yaxis": y, "legend": LEGEND, "showlegend": True, **layout}}
