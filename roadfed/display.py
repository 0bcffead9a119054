"""What a run shows in the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from broker.errors import ROUTINE
from roadfed.checking import coverage
from roadfed.result import RIVALS, Result, why_lost
from scenarios.journal import Round


@contextmanager
def progress(rounds: int, stream: TextIO) -> Iterator[Callable[[Round], None]]:
    """A bar on a terminal, and a line a round elsewhere. What a user's model prints goes the same way."""
    with redirect_stdout(stream):
        if not stream.isatty():
            yield lambda done: print(_line(done, rounds), file=stream, flush=True)
            return
        columns = (
            TextColumn("round {task.completed}/{task.total}"),
            BarColumn(),
            TextColumn("{task.fields[accuracy]}{task.fields[time]}"),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=Console(file=stream), transient=True) as bar:
            task = bar.add_task("", total=rounds, accuracy="", time="starting")

            def advance(done: Round) -> None:
                if done.loss is not None:
                    bar.update(task, accuracy=f"{_score(done)}  ")
                bar.update(task, completed=done.round, time=f"simulated {done.simulated_seconds:.1f} s")

            yield advance


@contextmanager
def counting(noun: str, total: int) -> Iterator[Callable[[str], None]]:
    """Progress on standard error: a bar on a terminal, and about ten lines elsewhere."""
    columns = TextColumn(f"{noun} {{task.completed}}/{total}"), BarColumn(), TextColumn("{task.description}")
    console = Console(file=sys.stderr)
    bar = Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    )
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task("", total=total)

        def advance(note: str) -> None:
            bar.update(task, advance=1, description=note)
            if bar.disable and (done := int(bar.tasks[0].completed)) % max(total // 10, 1) == 0:
                print(f"{noun} {done}/{total}  {note}".rstrip(), file=sys.stderr, flush=True)

        yield advance


def _line(done: Round, rounds: int) -> str:
    accuracy = "" if done.loss is None else f"  {_score(done)}"
    time = f"simulated {done.simulated_seconds:.1f} s"
    return f"round {done.round}/{rounds}{accuracy}  updates {done.updates}  {time}{'  ALARM' * done.alarm}"


def _score(done: Round) -> str:
    return f"error {done.mae:.4g}" if done.accuracy is None else f"accuracy {done.accuracy:.2%}"


def closing_lines(result: Result) -> str:
    summary = result.summary
    time = f"Time      {summary['simulated_seconds']:.1f} s simulated, {summary['wall_seconds']:.1f} s wall"
    has_report = result.folder is not None and (result.folder / "report.html").exists()
    where = f"Results   {result.folder}{', with report.html' * has_report}"
    if result.model is None:
        traffic = f"Traffic   {summary['vehicles_seen']} vehicles in range, {summary['handovers']} handovers"
        return "\n".join([summary["message"], f"Coverage  {coverage(summary)}", traffic, time, where])
    if summary["engine"] == "cohort":
        training = f"in cohorts of {summary['mean_cohort'] or 0:.1f} vehicles on average"
    else:
        training = f"one at a time ({summary['engine_note']})"
    lost = f"{summary['updates_lost']} lost{why_lost(summary)}"
    ways = [summary[key] for key in ("aggregation", "compression") if summary[key] not in ("sync", "none")]
    how = f" ({', '.join(ways)})" if ways else ""
    lines = [
        _quality(summary),
        *_privacy(summary),
        time,
        f"Updates   {summary['updates_accepted']} accepted{how}, {lost}",
        f"Trained   {training}",
    ]
    if refused := [
        f"{n} {reason}" for reason, n in summary["messages_refused"].items() if reason not in ROUTINE
    ]:
        lines.append(f"Refused   {', '.join(refused)}; see refusals.csv")
    if len(result.predictions):
        wait = 1000 * result.predictions["seconds"].median()
        lines.append(f"Answered  {len(result.predictions)} requests, in {wait:.1f} ms (median)")
    lines.append(where)
    return "\n".join(lines if result.failed else [summary["message"], *lines])


def _quality(summary: dict[str, Any]) -> str:
    if summary["mae"] is not None:
        errors = summary["errors"] or {}
        rivals = [f"{name} {errors[key]:.4g}" for key, name in RIVALS.items() if errors.get(key) is not None]
        line = f"Error     {summary['mae']:.4g} (mean absolute)"
        if rivals:
            line += f". On the {errors['records']} records that all can forecast: {', '.join(rivals)}"
        return line
    line = "Accuracy  " + ("not measured" if summary["accuracy"] is None else f"{summary['accuracy']:.2%}")
    if summary["attack_success_rate"] is not None:
        line += f", attack success {summary['attack_success_rate']:.2%}"
    if summary["public_accuracy"] is not None:
        line += f"; the public records alone reach {summary['public_accuracy']:.2%}"
    return line


def _privacy(summary: dict[str, Any]) -> list[str]:
    if summary["epsilon"] is None:
        return []
    line = f"Privacy   epsilon {summary['epsilon']:.3g} and delta {summary['delta']:g} for each record"
    if summary["noise"] == "seeded":
        line += ", against whoever does not know the seed"
    if (copies := summary["holders_per_record"]) > 1:
        line += f". Up to {copies} holders have the same record, and each spends that on it"
    if summary["alarms"] is None:
        return [line]
    return [
        line,
        f"Agent     its levels come to epsilon {summary['epsilon_realised']:.3g}; {summary['alarms']} alarms",
    ]
