"""RLaFL's experiments: learning under Laplace noise that relevance places, the budget agent, and timing."""

import json
import math

import pandas as pd

from roadfed.papers import published, rlafl_agent, rlafl_timing
from roadfed.papers.comparison import Row, Section, Spread, Table
from roadfed.papers.page import axis
from roadfed.papers.plots import heat, lines, percent
from roadfed.papers.study import Grid, Paper, Runs, Study

# The epsilons and the two models are those of benchmarks/privacy.py.
EPSILONS, MAPPED = (8, 25, 78, 200, 784), 78
MODELS = {"pixels": "mlp", "features": "oriented-gradients"}
BATCHES = {"pixels": {"training.batch_size": 16}, "features": {}}
NOISES = {"lrp-laplace": "by relevance", "input-laplace": "equal noise"}
CURVES = {"lrp-laplace": "by relevance", "none": "no noise"}

RECONSTRUCTED = (
    "The paper's formulas were not available, so the noise is our reconstruction. Epsilon is for one record "
    "over the whole run. The paper puts noise on pixels; the fixed features are our own addition."
)


def grids(quick: bool) -> dict[str, Grid]:
    own = {}
    for inputs, model in MODELS.items():
        long = BATCHES[inputs] | {"training.rounds": max(published.ACCURACY_BY_ROUND)}
        short = BATCHES[inputs] | {"training.evaluate_every": 1000}
        own[f"rounds-{inputs}"] = Grid(
            "rlafl", long, {"model.name": model}, {"privacy.mechanism": tuple(CURVES)}
        )
        own[f"epsilon-{inputs}"] = Grid(
            "rlafl",
            short,
            {"model.name": model},
            {"privacy.mechanism": tuple(NOISES), "privacy.epsilon": EPSILONS},
        )
    return own | {"agent": rlafl_agent.grid(quick), "timing": rlafl_timing.grid(quick)}


def sections(study: Study) -> list[Section]:
    return [
        _rounds(study),
        _epsilon(study),
        _map(study),
        rlafl_agent.section(study),
        rlafl_timing.section(study),
    ]


def _by_method(study: Study, sweep: str, mechanisms: dict[str, str]) -> dict[str, Runs]:
    return {
        f"{inputs.capitalize()}, {name}": study.swept[f"{sweep}-{inputs}"].where(
            {"privacy.mechanism": mechanism}
        )
        for inputs in MODELS
        for mechanism, name in mechanisms.items()
    }


def _named(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(own.assign(method=name) for name, own in tables.items())


def _rounds(study: Study) -> Section:
    curves = {name: runs.table("rounds") for name, runs in _by_method(study, "rounds", CURVES).items()}
    scenario, rows = study.scenario("rounds-pixels"), []
    for number, theirs in published.ACCURACY_BY_ROUND.items():
        reached = min(number, scenario.training.rounds)
        ours = [Spread.of(own.loc[own["round"] == reached, "accuracy"], 100) for own in curves.values()]
        notes = (
            f"Ours stops at round {reached}." * (reached < number),
            "The published figure is the most that is reached; ours is the last round's."
            * theirs.startswith("up to"),
        )
        rows.append(Row(f"round {number}", ours, theirs, " ".join(filter(None, notes))))
    marks = {
        number: float(theirs.split()[-1]) / 100 for number, theirs in published.ACCURACY_BY_ROUND.items()
    }
    plot = lines(
        _named(curves), "method", "round", "accuracy", (axis("Round"), percent("Test accuracy")), marks
    )
    note = (
        f"Ours: {study.describe('rounds-pixels')}, at epsilon {scenario.privacy.epsilon:g}. The paper's "
        "model and learning rate, and the noise behind its curve, are unknown to us, so this is not like "
        f"for like. {RECONSTRUCTED}"
    )
    return Section(
        "Accuracy over rounds", note, [Table("Accuracy %", list(curves), rows)], {"accuracy-by-round": plot}
    )


def _epsilon(study: Study) -> Section:
    runs = {name: own.rows for name, own in _by_method(study, "epsilon", NOISES).items()}
    rows = [
        Row(
            f"epsilon {epsilon}",
            [Spread.of(own.loc[own["privacy.epsilon"] == epsilon, "accuracy"], 100) for own in runs.values()],
        )
        for epsilon in EPSILONS
    ]
    alone = [Spread.of(own.groupby("seed")["public_accuracy"].first(), 100) for own in runs.values()]
    public = study.scenario("epsilon-pixels").data.public
    rows.append(Row(f"the {public} public records alone", alone, note="No private record is used."))
    axes = (
        axis("Epsilon, for a record over the whole run", type="log", tickvals=EPSILONS),
        percent("Test accuracy"),
    )
    note = (
        f"Ours: {study.describe('epsilon-pixels')}. The paper says that relevance helps, but we know none of "
        f"its figures against epsilon, nor what its epsilon is counted over. {RECONSTRUCTED}"
    )
    plot = lines(_named(runs), "method", "privacy.epsilon", "accuracy", axes)
    return Section(
        "Accuracy against epsilon",
        note,
        [Table("Accuracy %", list(runs), rows)],
        {"accuracy-by-epsilon": plot},
    )


def _map(study: Study) -> Section:
    runs = study.swept["epsilon-pixels"].where(
        {"privacy.mechanism": "lrp-laplace", "privacy.epsilon": MAPPED}
    )
    shares = runs.table("relevance")
    shape = json.loads(runs.rows["input_shape"].iloc[0])
    place = shares["feature"] % math.prod(shape[-2:])
    cells = shares.assign(row=place // shape[-1], column=place % shape[-1])
    # A pixel's channels count together.
    pixels = cells.groupby(["seed", "row", "column"])["epsilon"].sum().reset_index()
    note = (
        f"Each pixel's share of an epsilon of {MAPPED}, which follows its relevance. A white pixel is not "
        "sent. The shares are our reconstruction, and we do not have the paper's map to compare."
    )
    return Section(
        "The relevance map", note, (), {"relevance": heat(pixels, "epsilon", "Darker is less noise")}
    )


PAPER = Paper("RLaFL", published.RLAFL, grids, sections)
