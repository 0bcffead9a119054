"""What a sweep shows in the terminal."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from roadfed.display import counting
from roadfed.sweeps.grid import Grid, describe
from roadfed.sweeps.sweeping import OnRun, Sweep

# By figure: its heading, its factor and its format.
SHOWN = {
    "accuracy": ("accuracy %", 100, ".2f"),
    "mae": ("error", 1, ".4g"),
    "attack_success_rate": ("attack success %", 100, ".2f"),
    "epsilon": ("epsilon", 1, ".3g"),
    "simulated_seconds": ("simulated s", 1, ".1f"),
}
OF_THE_WORLD = {"coverage": ("coverage %", 100, ".1f"), "handovers": ("handovers", 1, ".1f")}
MOST_FAILURES = 10


@contextmanager
def progress(keys: Sequence[str], todo: int, done: int) -> Iterator[OnRun]:
    if done:
        print(f"{done} of {done + todo} runs are done already.", file=sys.stderr, flush=True)
    with counting("run", todo) as advance:
        # The bar would read a value's brackets as markup.
        yield lambda row: advance(f"{_name(row, keys)}: {row['status']}".replace("[", "(").replace("]", ")"))


def closing_lines(grid: Grid, result: Sweep) -> str:
    means = result.means
    columns = {key: [_label(case.labels[key]) for case in grid.cases] for key in grid.keys}
    columns["n"] = [str(count) for count in means["n"]]
    learns = "accuracy_mean" in means or "mae_mean" in means
    for name, (heading, factor, form) in (SHOWN if learns else OF_THE_WORLD).items():
        if f"{name}_mean" in means:
            pairs = zip(factor * means[f"{name}_mean"], factor * means[f"{name}_high"], strict=True)
            columns[heading] = [_interval(mean, high - mean, form) for mean, high in pairs]
    widths = [max(map(len, [heading, *cells])) for heading, cells in columns.items()]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if (means["n"] > 1).any():
        lines.append("Means over n seeds, +- half of the 95% confidence interval.")
    if stalled := int(result.runs["ending"].isin(["stalled", "diverged"]).sum()):
        lines.append(f"{stalled} runs stalled or diverged, and count with their last model. See sweep.csv.")
    return "\n".join([*lines, f"Results   {result.folder}, with sweep.csv, means.csv and report.html"])


def failures(grid: Grid, result: Sweep) -> str:
    rows = zip(grid.runs, result.runs["status"], result.runs["message"], strict=True)
    lines = [
        f"{describe(run.case.labels | {'seed': run.seed})}: {message}"
        for run, status, message in rows
        if status == "failed"
    ]
    count = f"{result.failed} of {len(grid.runs)} runs failed. The same command tries them again."
    more = ["The others are in sweep.csv."] * (len(lines) > MOST_FAILURES)
    return "\n".join([count, *lines[:MOST_FAILURES], *more])


def _name(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    return describe({key: row[key] for key in (*keys, "seed")})


def _label(label: Any) -> str:
    return "unset" if label is None else str(label)


def _interval(mean: float, half: float, form: str) -> str:
    if pd.isna(mean):
        return "-"
    return f"{mean:{form}}" if pd.isna(half) else f"{mean:{form}} +- {half:{form}}"
