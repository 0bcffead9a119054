"""Pages that open offline: a run's report, a policy's, and a comparison of runs."""

import html
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd

from cloud.policy import Policy
from learning.errors import InputError
from roadfed import figures, privacy_figures, road_figures
from roadfed.figures import Figure
from roadfed.folder import read_summary
from roadfed.result import Result, why_lost
from scenarios.cast import Cast
from scenarios.schema import Scenario
from scenarios.world import World

Sections = Mapping[str, tuple[str, Mapping[str, Figure]]]
"""By heading, a note and the plots by id. A section with no plot is left out."""


def render_report(result: Result, cast: Cast) -> str:
    summary, world = result.summary, cast.world
    curves = {
        "by-round": figures.learning_curve(result, "round", "Round"),
        "by-time": figures.learning_curve(result, "simulated_seconds", "Simulated time (s)"),
    }
    classes, vehicles, privacy, service = (dict[str, Figure]() for _ in range(4))
    if len(result.classes):
        classes = {"classes": figures.class_scores(result), "confusion": figures.confusion(result)}
    if result.vehicles["accuracy"].notna().any():
        vehicles["spread"] = figures.spread(result)
    if result.updates["trust"].notna().any():
        vehicles["trust"] = figures.trust(result)
    if summary["epsilon"] is not None:
        privacy["epsilon"] = privacy_figures.epsilon_over_time(result)
    if len(result.relevance):
        privacy["relevance"] = privacy_figures.relevance_map(result)
    if cast.steering.agent:
        privacy["alarms"] = privacy_figures.alarms(result)
        privacy["rewards"] = privacy_figures.rewards(cast.steering.agent.earned)
    if len(result.groups):
        service["groups"] = privacy_figures.errors_by_group(result)
    if len(result.predictions):
        service["waits"] = privacy_figures.waits(result)
    sections = {
        "Accuracy" if len(result.classes) else "Error": ("", curves),
        "Privacy": ("Epsilon is for one record of the holder that has spent most.", privacy),
        "Predictions": ("", service),
        "Classes": ("", classes),
        "RSUs" if cast.serves else "Vehicles": ("", vehicles),
        "Lost updates": (
            "updates.csv has a row for each.",
            {"losses": road_figures.losses(result)} if summary["updates_lost"] else {},
        ),
        **_road(result, world),
    }
    title = f"{len(world.vehicles):,} vehicles and {len(world.rsus):,} RSUs, {summary['mode']} run"
    cards = _cards(result) | _road_cards(result)
    return page(title, summary["message"], cards, sections, "Settings", result.scenario.toml())


def render_survey(result: Result, world: World) -> str:
    title = f"{len(world.vehicles):,} vehicles and {len(world.rsus):,} RSUs, the world alone"
    cards = {"vehicles came in range": f"{result.summary['vehicles_seen']:,}", **_road_cards(result)}
    return page(
        title, result.summary["message"], cards, _road(result, world), "Settings", result.scenario.toml()
    )


def _road(result: Result, world: World) -> Sections:
    until, plots = min(result.summary["simulated_seconds"], world.tracks.duration), dict[str, Figure]()
    if len(result.contacts):
        plots["occupancy"] = road_figures.occupancy(world, until)
    if result.summary["median_contact_seconds"]:
        plots["contacts"] = road_figures.contact_times(world, until)
    if result.summary["handovers"]:
        plots["handovers"] = road_figures.handovers(world, until)
    where = (
        f"Vehicles where they were at {until:,.0f} s, when the run ended. A shaded disc is an RSU's range."
    )
    return {
        "The road": (
            "Vehicles at each RSU, and the whole length of each contact that began in the run.",
            plots,
        ),
        "Map": (where, {"map": figures.road_map(result, world, np.nextafter(until, 0))}),
    }


def _road_cards(result: Result) -> dict[str, str]:
    summary, cards = result.summary, dict[str, str]()
    if summary["coverage"] is not None:
        cards["of vehicle time in range"] = f"{summary['coverage']:.1%}"
    if summary["median_contact_seconds"]:
        cards |= {
            "median contact": f"{summary['median_contact_seconds']:,.1f} s",
            "handovers": f"{summary['handovers']:,}",
        }
    return cards


def _cards(result: Result) -> dict[str, str]:
    summary = result.summary
    cards = {"test accuracy": "\N{EN DASH}" if summary["accuracy"] is None else f"{summary['accuracy']:.2%}"}
    if summary["mae"] is not None:
        cards = {"mean absolute error": f"{summary['mae']:.4g}"}
    if summary["epsilon"] is not None:
        cards[f"epsilon, at delta {summary['delta']:g}"] = f"{summary['epsilon']:.3g}"
    if summary["public_accuracy"] is not None:
        cards["from the public records alone"] = f"{summary['public_accuracy']:.2%}"
    if summary["alarms"] is not None:
        cards["alarms"] = str(summary["alarms"])
    cards |= {
        "rounds": str(summary["rounds"]),
        "simulated time": f"{summary['simulated_seconds']:,.1f} s",
        "updates accepted": f"{summary['updates_accepted']:,}",
        f"updates lost{why_lost(summary)}": f"{summary['updates_lost']:,}",
        "over the air": f"{(summary['bytes_up'] + summary['bytes_down']) / 1e6:,.1f} MB",
    }
    if summary["attack_success_rate"] is not None:
        cards["attack success"] = f"{summary['attack_success_rate']:.2%}"
    return cards


def render_policy(policy: Policy) -> str:
    cards = {
        "episodes": str(len(policy.rewards)),
        "lowest and highest level": f"{policy.levels[0]:.3g}, {policy.levels[-1]:.3g}",
    }
    sections = {"Reward": ("", {"rewards": privacy_figures.rewards(policy.rewards)})}
    settings = "\n".join(f"{key} = {value}" for key, value in policy.tuned_for.items())
    return page(
        "A budget agent", "Exploration falls as the tuning goes on.", cards, sections, "Tuned for", settings
    )


def render_comparison(folders: Sequence[Path]) -> str:
    rows = []
    for folder in folders:
        summary, scenario = read_summary(folder), Scenario.load(folder / "scenario.toml")
        model = Path(scenario.model.name).name + " by components" * (scenario.privacy.basis == "components")
        figures_ = {key: summary[key] for key in ("epsilon", "accuracy", "mae")}
        rows.append({"run": str(folder), "mechanism": scenario.privacy.mechanism, "model": model, **figures_})
        rows[-1]["data"] = Path(scenario.data.source).name
    runs = pd.DataFrame(rows).astype(dict.fromkeys(("epsilon", "accuracy", "mae"), float))
    if runs["data"].nunique() > 1:
        runs["model"] += " on " + runs["data"]
    plots = {
        measure: privacy_figures.score_against_epsilon(runs.dropna(subset=measure), measure)
        for measure in ("accuracy", "mae")
        if runs[measure].notna().any()
    }
    if not plots:
        raise InputError("None of these runs has an accuracy or an error to compare.")
    sections = {"What privacy costs": ("A point is the mean of the runs at that epsilon.", plots)}
    return page(f"{len(runs)} runs", "", {}, sections, "Runs", runs.to_string(index=False, na_rep=""))


def page(
    title: str, message: str, cards: dict[str, str], sections: Sections, label: str, details: str
) -> str:
    body, plots = "", dict[str, Figure]()
    for heading, (note, own) in sections.items():
        if own:
            places = "".join(f'<div id="{name}"></div>' for name in own)
            body += f'<h2>{heading}</h2>\n{note and f"<p>{note}</p>"}<div class="pair">{places}</div>\n'
            plots |= own
    return Template(files("roadfed").joinpath("report.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(title),
        message=html.escape(message),
        cards="".join(f"<div><b>{value}</b>{html.escape(label)}</div>" for label, value in cards.items()),
        sections=body,
        label=label,
        details=html.escape(details),
        # Escaped, so that no name can end the script element that holds it.
        figures=json.dumps(plots).replace("<", "\\u003c"),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
    )
