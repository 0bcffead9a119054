"""What a run shows in the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from roadfed.result import Result, why_lost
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
                if done.accuracy is not None:
                    bar.update(task, accuracy=f"accuracy {done.accuracy:.1%}  ")
                bar.update(task, completed=done.round, time=f"simulated {done.simulated_seconds:.1f} s")

            yield advance


def _line(done: Round, rounds: int) -> str:
    accuracy = "" if done.accuracy is None else f"  accuracy {done.accuracy:.2%}"
    time = f"simulated {done.simulated_seconds:.1f} s"
    return f"round {done.round}/{rounds}{accuracy}  updates {done.updates}  {time}"


def closing_lines(result: Result) -> str:
    summary = result.summary
    accuracy = "not measured" if summary["accuracy"] is None else f"{summary['accuracy']:.2%}"
    if summary["attack_success_rate"] is not None:
        accuracy += f", attack success {summary['attack_success_rate']:.2%}"
    if summary["engine"] == "cohort":
        training = f"in cohorts of {summary['mean_cohort'] or 0:.1f} vehicles on average"
    else:
        training = f"one vehicle at a time ({summary['engine_note']})"
    lost = f"{summary['updates_lost']} lost{why_lost(summary)}"
    lines = [
        f"Accuracy  {accuracy}",
        f"Time      {summary['simulated_seconds']:.1f} s simulated, {summary['wall_seconds']:.1f} s wall",
        f"Updates   {summary['updates_accepted']} accepted, {lost}",
        f"Trained   {training}",
        f"Results   {result.folder}, with report.html",
    ]
    return "\n".join(lines if result.failed else [summary["message"], *lines])
