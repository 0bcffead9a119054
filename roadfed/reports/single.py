"""The view of one run."""

from collections import Counter
from pathlib import Path

from roadfed.reports import learning_figures, privacy_figures, road_figures
from roadfed.reports.page import Section, View, counted
from roadfed.reports.plots import Figure
from roadfed.reports.reading import Run
from roadfed.reports.time_figures import MOST_ROWS, time_figures
from roadfed.result import why_lost

DIED = (
    "This run has died: it left no summary, and no longer writes to its folder. "
    "It may have been killed, or run out of memory. This is how far it came."
)


def run_page(folder: Path) -> str:
    return run_view(Run(folder)).html()


def run_view(run: Run) -> View:
    is_alone, updates = run.settings.get("training.algorithm") == "none", run.table("updates")
    kind = "the world alone" if is_alone else f"{run.summary.get('mode', 'a')} run"
    title = kind.capitalize()
    if run.map:
        fleet, rsus = counted(run.map["vehicles"], "vehicle"), counted(len(run.map["rsus"]["names"]), "RSU")
        title = f"{fleet} and {rsus}, {kind}"
    number, timeline, latencies = time_figures(run)
    lost = updates[updates["fate"] != "accepted"]
    sections = [
        _map(run),
        Section("Learning", "Bytes are those of models and updates.", learning_figures.learning_curves(run)),
        Section(
            "A typical round",
            f"Round {number}, which is of median length. "
            f"A row for each {'vehicle' if run.link == 'road' else 'RSU'} that took part, up to {MOST_ROWS}.",
            {"timeline": timeline} if timeline else {},
        ),
        Section("Latency", "A transfer counts from its first byte to its last, with any breaks.", latencies),
        Section(
            "Lost updates",
            "updates.csv has a row for each.",
            {"losses": road_figures.losses(lost, len(run.rounds))} if len(lost) else {},
        ),
        Section(
            "The road",
            "Vehicles at each RSU, and the whole length of each contact that began in the run.",
            road_figures.road(run.map or {}),
        ),
        Section(
            "Trust",
            "A thin line follows one vehicle.",
            {"trust": learning_figures.trust(run)} if updates["trust"].notna().any() else {},
        ),
        Section("Privacy", "Epsilon is for one record of the holder that has spent most.", _privacy(run)),
        Section("The final model", "", _model(run)),
    ]
    warning = DIED if run.state == "died" else run.summary["message"] if run.failed else ""
    return View(
        title, _sentence(run), _cards(run), sections, "Settings", run.toml, warning, run.state == "finished"
    )


def _sentence(run: Run) -> str:
    summary, scores = run.summary, run.scores
    opening = "" if run.failed else summary.get("message", "")
    if run.state != "finished":
        done = f"{len(run.rounds):,} of {counted(run.settings.get('training.rounds', 0), 'round')} finished."
        opening = f"Running: {done}" if run.state == "running" else done
    if "accuracy" in scores:
        model = f"The model gets {scores['accuracy']:.1%} of the test records right"
    elif "mae" in scores:
        model = f"The model's mean absolute error on the test records is {scores['mae']:.4g}"
    elif summary.get("coverage") is not None:
        return f"{opening} Vehicles were in range of an RSU for {summary['coverage']:.1%} of their time."
    else:
        return opening
    if "attack_success_rate" in scores:
        model += f", and the attack's success rate is {scores['attack_success_rate']:.1%}"
    return f"{opening} {model}.".strip()


def _cards(run: Run) -> dict[str, str]:
    known = {key: value for key, value in (run.summary | run.scores).items() if value is not None}
    if known.get("bytes_up"):
        known["megabytes"] = (known["bytes_up"] + known["bytes_down"]) / 1e6
    if run.settings.get("training.algorithm") == "none":
        known = {key: value for key, value in known.items() if not key.startswith(("rounds", "updates"))}
    else:
        known.pop("vehicles_seen", None)
    if "median_contact_seconds" not in known:
        known.pop("handovers", None)
    cards = [
        ("accuracy", "test accuracy", "{:.2%}"),
        ("mae", "mean absolute error", "{:.4g}"),
        ("metric", "your metric", "{:.4g}"),
        ("attack_success_rate", "attack success", "{:.2%}"),
        ("epsilon", f"epsilon, at delta {known.get('delta', 0):g}", "{:.3g}"),
        ("public_accuracy", "from the public records alone", "{:.2%}"),
        ("alarms", "alarms", "{:,}"),
        ("rounds", "rounds", "{:,}"),
        ("simulated_seconds", "simulated time", "{:,.1f} s"),
        ("updates_accepted", "updates accepted", "{:,}"),
        ("updates_lost", f"updates lost{why_lost(known) if 'updates_lost' in known else ''}", "{:,}"),
        ("megabytes", "over the air", "{:,.1f} MB"),
        ("vehicles_seen", "vehicles came in range", "{:,}"),
        ("coverage", "of vehicle time in range", "{:.1%}"),
    ]
    if "rounds" not in known:
        cards += [
            ("median_contact_seconds", "median contact", "{:,.1f} s"),
            ("handovers", "handovers", "{:,}"),
        ]
    return {label: form.format(known[key]) for key, label, form in cards if key in known}


def _map(run: Run) -> Section:
    if not run.map:
        return Section("Map")
    updates, rsus, share = run.table("updates"), run.map["rsus"], run.map["frames"]["share"]
    accepted = Counter(updates.loc[updates["fate"] == "accepted", "rsu"].tolist())
    notes = [f": {counted(accepted[name], 'update')} accepted" * bool(len(updates)) for name in rsus["names"]]
    note = "Roads are where vehicles drive. "
    note += f"An RSU reaches {run.map['range']:,.0f} m." if run.map["range"] else "Every place is in range."
    if share < 1:
        note += f" {share:.0%} of the vehicles are shown."
    drawn = {key: run.map[key] for key in ("box", "roads", "range", "transfers", "frames")}
    return Section("Map", note, map=drawn | {"rsus": rsus | {"notes": notes}})


def _privacy(run: Run) -> dict[str, Figure]:
    plots = {}
    if run.summary.get("epsilon") is not None and len(run.rounds):
        plots["epsilon"] = privacy_figures.epsilon_over_time(run)
    if len(run.table("relevance")):
        plots["relevance"] = privacy_figures.relevance_map(run)
    if "privacy.policy" in run.settings and len(run.rounds):
        plots["alarms"] = privacy_figures.alarms(run)
    if len(rewards := run.table("rewards")):
        plots["rewards"] = privacy_figures.rewards(rewards["reward"].tolist())
    return plots


def _model(run: Run) -> dict[str, Figure]:
    plots, vehicles = {}, run.table("vehicles")
    if len(run.table("groups")):
        plots["groups"] = privacy_figures.errors_by_group(run)
    if len(run.table("classes")):
        plots["classes"] = learning_figures.class_scores(run)
    if len(run.table("classes")) and len(run.table("confusion")):
        plots["confusion"] = learning_figures.confusion(run)
    if "accuracy" in vehicles and vehicles["accuracy"].notna().any():
        plots["spread"] = learning_figures.spread(vehicles["accuracy"].dropna())
    return plots
