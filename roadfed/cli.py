"""The `roadfed` command. Exit status: 0 done, 1 the run failed, 2 bad input."""

import atexit
import contextlib
import gc
import json
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from learning.errors import InputError, nearest
from roadfed.durable import StorageError
from roadfed.field import commands as field
from roadfed.options import AsJson, Overrides, Source, load, require_new, write_new
from roadfed.papers import commands as papers
from roadfed.sweeps import commands as sweeps
from scenarios import catalogue

app = typer.Typer(
    help="Federated learning in vehicular networks, emulated over MQTT. Start with: roadfed run city",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(sweeps.app)
app.add_typer(papers.app)
app.add_typer(field.app)
app.add_typer(field.testbed, name="testbed")


@app.command()
def run(
    source: Source,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty run folder. Default: runs/NAME-NUMBER.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the folder's last checkpoint, if it has a run.")
    ] = False,
    live: Annotated[bool, typer.Option("--live", help="Run over real MQTT, in real time.")] = False,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="With --live: use this broker, not a private Mosquitto.")
    ] = None,
    testbed: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Run on these machines. With --live, emulated nodes join them."),
    ] = None,
    speed: Annotated[float, typer.Option(help="Live: the world's seconds in a real one.")] = 1.0,
    wait: Annotated[float, typer.Option(help="With --testbed: seconds to wait for silent machines.")] = 60.0,
    as_json: AsJson = False,
) -> None:
    """Run a scenario: in virtual time, live, or on a testbed."""
    scenario = load(source, overrides)
    from roadfed import display, running
    from roadfed.folder import RunFolder

    folder = RunFolder(out or Path("runs") / Path(source).stem, numbered=not out, resume=resume)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with display.progress(scenario.training.rounds, sys.stderr if as_json else sys.stdout) as on_round:
        result, _ = running.attempt(
            scenario, folder, running.Where(live, broker, testbed, speed, wait), on_round
        )
    typer.echo(json.dumps(result.summary, indent=2) if as_json else display.closing_lines(result))
    if result.failed:
        typer.echo(result.summary["message"], err=True)
        raise typer.Exit(1)


@app.command()
def check(source: Source, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Validate a scenario, and show its fleet, its coverage and whether an update fits a contact."""
    scenario = load(source, overrides)
    from roadfed import checking

    figures = checking.check(scenario)
    typer.echo(json.dumps(figures, indent=2) if as_json else checking.describe(figures))


@app.command()
def tune(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new policy file, for privacy.policy.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train the budget agent against a simulated attacker."""
    scenario, page = load(source, overrides), out.with_name(f"{out.name}.html")
    require_new(out, page)
    from roadfed import display, tuning
    from roadfed.reports.policy import render_policy

    with display.counting("episode", scenario.tune.episodes) as advance:
        policy = tuning.tune(scenario, lambda _, reward: advance(f"reward {reward:.2f}"))
    write_new(out, policy.model_dump_json().encode())
    write_new(page, render_policy(policy).encode())
    tenth = len(policy.rewards) // 10
    first, last = (sum(part) / tenth for part in (policy.rewards[:tenth], policy.rewards[-tenth:]))
    figures = {"policy": str(out), "levels": policy.levels, "first_reward": first, "last_reward": last}
    text = (
        f"Reward   {first:.2f} in the first tenth of the episodes, and {last:.2f} in the last\n"
        f"Policy   {out}, with {page.name}. Use it with --set privacy.policy={out}"
    )
    typer.echo(json.dumps(figures, indent=2) if as_json else text)


@app.command()
def audit(
    source: Source,
    overrides: Overrides = None,
    shadows: Annotated[int, typer.Option(help="Shadow models for the attacker to train.")] = 4,
    canaries: Annotated[int, typer.Option(help="Made-up records to plant.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Attack the scenario's result by membership inference, and bound its epsilon from below."""
    scenario = load(source, overrides)
    from roadfed import auditing, display

    with display.counting("run", shadows + 3) as advance:
        figures = auditing.audit(scenario, shadows, canaries, lambda: advance(""))
    typer.echo(json.dumps(figures, indent=2) if as_json else auditing.describe(figures))
    if figures["contradicts_epsilon"]:
        raise typer.Exit(1)


@app.command()
def faults(
    source: Annotated[
        str | None, typer.Argument(metavar="[SCENARIO]", help="Default: ten tiny ones, in turn.")
    ] = None,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(min=1, max=10**7, metavar="N", help="How many to try.")] = 100,
    first: Annotated[int, typer.Option(min=0, max=2**62, metavar="SEED", help="The first of them.")] = 1,
    jobs: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Processes to use.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Run under random drops, crashes and partitions, and check that every invariant holds."""
    if overrides and not source:
        raise InputError("--set needs a scenario.")
    scenario, chosen = load(source, overrides) if source else None, range(first, first + seeds)
    from roadfed import display, ordeals

    with display.counting("batch", len(ordeals.batches_of(chosen))) as advance:
        findings = ordeals.examine(scenario, chosen, jobs, lambda: advance(""))
    replay = shlex.join(
        ["roadfed", "faults", *filter(None, [source]), *(f"--set={o}" for o in overrides or ())]
    )
    typer.echo(
        json.dumps(findings, indent=2, default=vars) if as_json else ordeals.describe(findings, replay)
    )
    if findings.failures:
        raise typer.Exit(1)


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    inputs: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A table like the run's, an .npy, an .npz or an image.")
    ],
    rsu: Annotated[
        str | None, typer.Option(metavar="ID", help="Ask this RSU of the live run in DIR.")
    ] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="The run's --broker, if it had one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print predictions as CSV, from a run's model or from a live RSU."""
    from roadfed import predicting
    from roadfed.folder import csv_of

    table = predicting.predict(folder, inputs, rsu, broker)
    text = table.to_json(orient="records", date_format="iso", indent=2) + "\n" if as_json else csv_of(table)
    typer.echo(text, nl=False)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of runs or sweeps.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
) -> None:
    """Write one offline page on a run, or one that compares several runs or a sweep's."""
    from roadfed.reports import writing

    typer.echo(f"Wrote {writing.report(folders, out)}.")


@app.command()
def watch(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run, a sweep or a testbed.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 0,
) -> None:
    """Serve a page, on this machine only, that follows a run, a sweep or a testbed."""
    from roadfed.reports.server import WatchServer

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), WatchServer(folder, port) as server:
        typer.echo(f"Watching {folder} at {server.url} until Ctrl-C.")
        server.serve_forever()


@app.command()
def scenarios(as_json: AsJson = False) -> None:
    """List the built-in scenarios."""
    about = {name: catalogue.describe(path) for name, path in catalogue.built_in().items()}
    typer.echo(json.dumps(about, indent=2) if as_json else "\n".join(f"{n:17} {a}" for n, a in about.items()))


@app.command()
def schema() -> None:
    """Print a JSON Schema of a scenario's settings, for editors."""
    from roadfed import reference

    typer.echo(json.dumps(reference.schema(), indent=2))


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A built-in scenario.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.toml.")] = None,
) -> None:
    """Write a built-in scenario to a file, to edit."""
    built_in, path = catalogue.built_in(), out or Path(f"{name}.toml")
    if name not in built_in:
        raise InputError(f"{name} is not a built-in scenario. {nearest(name, built_in)}")
    write_new(path, built_in[name].read_bytes())
    typer.echo(f"Wrote {path}. Edit it, then: roadfed run {path}")


def main() -> None:
    # PyTorch's import makes a million objects, which the collector would go through again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="roadfed")
    except InputError as error:
        typer.echo(error, err=True)
        sys.exit(2)
    except StorageError as error:
        typer.echo(f"Failed: {error}.", err=True)
        sys.exit(1)
