"""`report.html`: one page that opens offline."""

import html
import json
from importlib.resources import files
from string import Template

import numpy as np

from roadfed import figures
from roadfed.result import Result, why_lost
from scenarios.world import World


def render_report(result: Result, world: World) -> str:
    summary, scenario = result.summary, result.scenario
    moment = min(summary["simulated_seconds"], np.nextafter(world.tracks.duration, 0))
    plots = {
        "by-round": figures.learning_curve(result, "round", "Round"),
        "by-time": figures.learning_curve(result, "simulated_seconds", "Simulated time (s)"),
        "map": figures.road_map(result, world, moment),
        "classes": figures.class_scores(result),
        "confusion": figures.confusion(result),
        "spread": figures.spread(result),
    }
    if result.updates["trust"].notna().any():
        plots["trust"] = figures.trust(result)
    cards = {
        "test accuracy": "\N{EN DASH}" if summary["accuracy"] is None else f"{summary['accuracy']:.2%}",
        "rounds": summary["rounds"],
        "simulated time": f"{summary['simulated_seconds']:,.1f} s",
        "updates accepted": f"{summary['updates_accepted']:,}",
        f"updates lost{why_lost(summary)}": f"{summary['updates_lost']:,}",
        "over the air": f"{(summary['bytes_up'] + summary['bytes_down']) / 1e6:,.1f} MB",
    }
    if summary["attack_success_rate"] is not None:
        cards["attack success"] = f"{summary['attack_success_rate']:.2%}"
    return Template(files("roadfed").joinpath("report.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(
            f"{len(world.vehicles):,} vehicles and {len(world.rsus):,} RSUs, {summary['mode']} run"
        ),
        message=html.escape(summary["message"]),
        cards="".join(f"<div><b>{value}</b>{html.escape(label)}</div>" for label, value in cards.items()),
        moment=f"{moment:,.0f}",
        scenario=html.escape(scenario.toml()),
        # Escaped, so that no name can end the script element that holds it.
        figures=json.dumps(plots).replace("<", "\\u003c"),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
    )
