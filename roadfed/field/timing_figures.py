"""The page of a timing study."""

from collections.abc import Hashable, Iterable

import pandas as pd

from roadfed.reports.page import page
from roadfed.reports.plots import LEGEND, Figure, axis
from scenarios.schema import Scenario


def _lines(
    groups: Iterable[tuple[Hashable, pd.DataFrame]], name: str, x: str, across: str, up: str
) -> Figure:
    lines = []
    for key, rows in groups:
        own = rows.sort_values(x)
        spread = {
            "array": (own["p95"] - own["median"]).tolist(),
            "arrayminus": (own["median"] - own["p5"]).tolist(),
        }
        lines.append(
            {
                "x": own[x].tolist(),
                "y": own["median"].tolist(),
                "error_y": {**spread, "symmetric": False, "thickness": 1},
                "name": name.format(key),
                "mode": "lines+markers",
            }
        )
    axes = {"xaxis": axis(across, rangemode="tozero"), "yaxis": axis(up, rangemode="tozero")}
    return {"data": lines, "layout": {**axes, "legend": LEGEND, "showlegend": True}}


def render_timing(table: pd.DataFrame, scenario: Scenario, on_testbed: bool) -> str:
    def by_fleet(measure: str, x: str, title: str) -> Figure:
        groups = table[table["measure"] == measure].groupby("clients_per_board")
        return _lines(groups, "{} a board", x, x.capitalize(), title)

    sized = table.dropna(subset="bytes")
    transfers = sized.assign(size=sized["bytes"] / 1e6).groupby("measure")
    sections = {
        "Connecting": (
            "From the start until the cloud has heard of every client.",
            {"connect": by_fleet("connect", "boards", "Connect time (s)")},
        ),
        "Rounds": (
            "From a round's opening until its model is aggregated.",
            {
                "round": by_fleet("round", "boards", "A round (s)"),
                "rounds": by_fleet("all rounds", "boards", f"{scenario.training.rounds} rounds (s)"),
            },
        ),
        "Aggregation": (
            "Checking and combining the updates, added up over the RSUs and the cloud.",
            {"aggregation": by_fleet("aggregation", "clients", "Aggregation (s)")},
        ),
        "Transfers": (
            "Between one vehicle and its RSU, from the accepted offer to the last byte.",
            {"transfers": _lines(transfers, "{}", "size", "Model size (MB)", "Transfer (s)")}
            if len(sized)
            else {},
        ),
    }
    title = "Timing on a testbed" if on_testbed else "Timing on one machine"
    note = "Points are medians, and bars run from the 5th to the 95th percentile."
    return page(title, note, {}, sections, "Figures", table.to_string(index=False, na_rep=""))
