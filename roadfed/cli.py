"""The `roadfed` command. Exit status: 0 done, 1 the run failed, 2 bad input."""

import json
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from learning.errors import InputError, nearest
from scenarios import catalogue

if TYPE_CHECKING:
    from scenarios.schema import Scenario

app = typer.Typer(
    help="Federated learning in vehicular networks, emulated over MQTT. Start with: roadfed run city",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[str, typer.Argument(metavar="SCENARIO", help="A TOML file or a built-in name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; repeat for more. KEY= unsets it."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


@app.command()
def run(
    source: Source,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty run folder. Default: runs/NAME-NUMBER.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Run over real MQTT, in real time.")] = False,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="With --live: use this broker, not a private Mosquitto.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a scenario, in virtual time or live."""
    scenario = _load(source, overrides)
    from roadfed import display, running
    from roadfed.folder import RunFolder

    folder = RunFolder(out) if out else RunFolder(Path("runs") / Path(source).stem, numbered=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with display.progress(scenario.training.rounds, sys.stderr if as_json else sys.stdout) as on_round:
        result, _ = running.attempt(scenario, folder, live, broker, on_round)
    typer.echo(json.dumps(result.summary, indent=2) if as_json else display.closing_lines(result))
    if result.failed:
        typer.echo(result.summary["message"], err=True)
        raise typer.Exit(1)


@app.command()
def check(source: Source, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Validate a scenario, and show its fleet, its coverage and whether an update fits a contact."""
    scenario = _load(source, overrides)
    from roadfed import checking

    figures = checking.check(scenario)
    typer.echo(json.dumps(figures, indent=2) if as_json else checking.describe(figures))


@app.command()
def scenarios(as_json: AsJson = False) -> None:
    """List the built-in scenarios."""
    about = {name: catalogue.describe(path) for name, path in catalogue.built_in().items()}
    typer.echo(json.dumps(about, indent=2) if as_json else "\n".join(f"{n:12} {a}" for n, a in about.items()))


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A built-in scenario.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.toml.")] = None,
) -> None:
    """Write a built-in scenario to a file, to edit."""
    built_in, path = catalogue.built_in(), out or Path(f"{name}.toml")
    if name not in built_in:
        raise InputError(f"{name} is not a built-in scenario. {nearest(name, built_in)}")
    try:
        with path.open("xb") as file:
            file.write(built_in[name].read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file with --out.") from error
    typer.echo(f"Wrote {path}. Edit it, then: roadfed run {path}")


def _load(source: str, overrides: list[str] | None) -> "Scenario":
    from scenarios.schema import Scenario

    values = {}
    for override in overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as KEY=VALUE, such as training.rounds=20.")
        values[key.strip()] = _value(text.strip())
    return Scenario.load(source, values)


def _value(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text or None


def main() -> None:
    try:
        app(prog_name="roadfed")
    except InputError as error:
        typer.echo(error, err=True)
        sys.exit(2)
