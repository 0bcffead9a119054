"""FedDiscrete's experiments: label flipping against rank voting, and what a ranking costs to send."""

import itertools

import pandas as pd

from roadfed.papers import published
from roadfed.papers.comparison import Plot, Row, Section, Spread, Table
from roadfed.papers.page import axis
from roadfed.papers.plots import lines, percent
from roadfed.papers.study import Grid, Paper, Runs, Study

SHARES, SHOWN_SHARE = (0.1, 0.2, 0.5), 0.2
SPLITS = {"iid": "IID", "dirichlet": "non-IID"}
METHODS = AS_PRINTED, TRUST, FEDAVG = "FedDiscrete as printed", "Our trust", "Undefended FedAvg"
FLIPPING = {"attack.share": SHARES, "data.partition": tuple(SPLITS)}
RANKS = {"attack.kind": "label-flip", "training.algorithm": "rank-vote"}
WEIGHTS = {"attack.kind": "label-flip", "training.algorithm": "fedavg", "defence.kind": "none"}
# Those of benchmarks/poisoning.py. The scenario's rate is for scores, and would throw weights off.
FEDAVG_SGD = {
    "training.learning_rate": 0.03,
    "training.decay": 0.95,
    "training.batch_size": 32,
    "training.weight_decay": 0,
}
# An upload's size does not depend on what was learnt, so even the quick setting can afford conv2.
ONE_STEP = {"training.rounds": 1, "data.samples_per_vehicle": 8}
QUICK = {"model.name": "lenet5"}

ByCase = dict[tuple[str, float], str]
"""By split and share."""
ACCURACY_NOTES: ByCase = {
    ("iid", 0.5): "The published figure's data set is not identified.",
    ("dirichlet", 0.5): "The published figure's data set is not identified, nor is its non-IID split.",
}
SUCCESS_NOTES = dict.fromkeys(published.FLIPPING_SUCCESS, "We know one published figure for 10% and 20%.")
UNKNOWN = (
    "The paper's rounds, learning rates and flipped classes are unknown to us, so this is not like "
    "for like. Only the paper's defence as printed stands for the paper; trust is our own."
)
CURVES = (
    "The same runs. The tables give the last round, so where a curve swings, one figure says little. "
    "We know no points of the paper's curves."
)


def grids(quick: bool) -> dict[str, Grid]:
    own = QUICK if quick else {}
    return {
        "rank-vote": Grid("feddiscrete", own, RANKS, {"defence.kind": ("feddiscrete", "trust"), **FLIPPING}),
        "fedavg": Grid("feddiscrete", own | FEDAVG_SGD, WEIGHTS, FLIPPING),
        "ranks": Grid(
            "feddiscrete",
            {},
            RANKS,
            {"training.rank_bits": (8, 0)},
            ONE_STEP,
        ),
        "float32": Grid("feddiscrete", FEDAVG_SGD, WEIGHTS, {"training.compression": ("none",)}, ONE_STEP),
    }


def sections(study: Study) -> list[Section]:
    ranks, weights = study.swept["rank-vote"], study.swept["fedavg"]
    methods = {
        AS_PRINTED: ranks.where({"defence.kind": "feddiscrete"}),
        TRUST: ranks.where({"defence.kind": "trust"}),
        FEDAVG: weights,
    }
    return [_flipping(study, methods), _rounds(methods), _classes(methods), _uploads(study)]


def _stacked(methods: dict[str, Runs], table: str, case: dict[str, object]) -> pd.DataFrame:
    return pd.concat(runs.where(case).table(table).assign(method=name) for name, runs in methods.items())


def _flipping(study: Study, methods: dict[str, Runs]) -> Section:
    scenario = study.scenario("rank-vote")

    def table(title: str, measure: str, theirs: ByCase, caveats: ByCase) -> Table:
        rows = []
        for split, share in itertools.product(SPLITS, SHARES):
            case = {"data.partition": split, "attack.share": share}
            ours = [Spread.of(runs.where(case).rows[measure], 100) for runs in methods.values()]
            note = caveats.get((split, share), "")
            rows.append(
                Row(f"{SPLITS[split]}, {share:.0%} flipping", ours, theirs.get((split, share), ""), note)
            )
        return Table(title, METHODS, rows)

    training, attack = scenario.training, scenario.attack
    ours = (
        f"Ours: {study.model('rank-vote')} for {study.describe('rank-vote')}, and class {attack.source} "
        f"labelled as {attack.target}. Non-IID is Dirichlet {scenario.data.alpha:g}. "
    ) + f"Ranks travel in our own {training.rank_bits}-bit buckets. " * bool(training.rank_bits)
    tables = [
        table("Accuracy %", "accuracy", published.FLIPPING_ACCURACY, ACCURACY_NOTES),
        table("Attack success %", "attack_success_rate", published.FLIPPING_SUCCESS, SUCCESS_NOTES),
    ]
    return Section("Label flipping", ours + UNKNOWN, tables, _by_share(methods))


def _by_share(methods: dict[str, Runs]) -> dict[str, Plot]:
    plots = {}
    for split, name in SPLITS.items():
        case, accuracies = {"data.partition": split}, published.FLIPPING_ACCURACY.items()
        runs = pd.concat(own.where(case).rows.assign(method=method) for method, own in methods.items())
        theirs = {share: float(value) / 100 for (on, share), value in accuracies if on == split}
        across = axis(f"Participants that flip labels, {name}", tickformat=".0%", tickvals=SHARES)
        axes = across, axis("Test accuracy", tickformat=".1~%")
        plots[f"accuracy-by-share-{name.lower()}"] = lines(
            runs, "method", "attack.share", "accuracy", axes, theirs
        )
    return plots


def _rounds(methods: dict[str, Runs]) -> Section:
    plots = {
        f"accuracy-by-round-{name.lower()}-{100 * share:.0f}": lines(
            _stacked(methods, "rounds", {"data.partition": split, "attack.share": share}),
            "method",
            "round",
            "accuracy",
            (axis(f"Round: {name}, {share:.0%} flipping"), percent("Test accuracy")),
        )
        for (split, name), share in itertools.product(SPLITS.items(), SHARES)
    }
    return Section("Accuracy over rounds", CURVES, (), plots)


def _classes(methods: dict[str, Runs]) -> Section:
    scores = _stacked(methods, "classes", {"data.partition": "iid", "attack.share": SHOWN_SHARE})
    tables, plots = [], {}
    for measure in ("precision", "recall", "f1"):
        rows = [
            Row(f"class {label}", [Spread.of(own.loc[own["method"] == m, measure], 100) for m in METHODS])
            for label, own in scores.groupby("class")
        ]
        tables.append(Table(f"{measure.capitalize()} %", METHODS, rows))
        axes = axis("Class", type="category"), percent(measure.capitalize())
        plots[f"{measure}-by-class"] = lines(scores, "method", "class", measure, axes, bars=True)
    note = (
        f"The same runs, at IID and {SHOWN_SHARE:.0%} flipping. We know none of the paper's figures by "
        "class. A class that a model never predicts has no precision."
    )
    return Section("Precision, recall and F1", note, tables, plots)


def _uploads(study: Study) -> Section:
    forms = {
        "8-bit ranks": study.swept["ranks"].where({"training.rank_bits": 8}),
        "exact ranks": study.swept["ranks"].where({"training.rank_bits": 0}),
        "float32 weights": study.swept["float32"],
    }
    sent = pd.concat(runs.table("transfers").assign(form=name) for name, runs in forms.items())
    sizes = sent.query("link == 'road' and direction == 'up'").groupby(["form", "seed"], sort=False)["size"]
    uploads = (sizes.max() / 1e6).rename("megabytes").reset_index().assign(upload="One upload")
    each = {name: uploads.loc[uploads["form"] == name, "megabytes"] for name in forms}
    whole = 100 / each["float32 weights"].mean()
    rows = [Row(name, [Spread.of(own), Spread.of(own, whole)]) for name, own in each.items()]
    axes = axis("What a vehicle sends", type="category"), axis("Megabytes")
    note = (
        f"The bytes that a vehicle sent for {study.model('ranks')}, in runs of one short round. We know no "
        "published size. The 8-bit buckets are our own addition."
    )
    return Section(
        "Upload size",
        note,
        [Table("Upload", ("MB", "% of float32"), rows)],
        {"upload-size": lines(uploads, "upload", "form", "megabytes", axes, bars=True)},
    )


PAPER = Paper("FedDiscrete", published.FEDDISCRETE, grids, sections)
