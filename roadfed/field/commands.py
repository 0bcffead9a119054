"""The commands of the field."""

import json
import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learning.errors import InputError
from roadfed.options import AsJson, Overrides, Source, load, require_new, write_new

if TYPE_CHECKING:
    from roadfed.field.deploy import Outcome

app = typer.Typer()
testbed = typer.Typer(help="Look after a testbed's machines.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A testbed's folder, from roadfed provision.")]
Vehicle = Annotated[str, typer.Argument(metavar="VEHICLE", help="Its name.")]
Broker = Annotated[str | None, typer.Option(metavar="URL", help="A broker of your own.")]


@app.command()
def provision(
    inventory: Annotated[Path, typer.Argument(metavar="TESTBED.toml", help="The inventory of machines.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or the testbed's to bring up to date.")
    ],
) -> None:
    """Make a bundle for each machine: its certificates, its broker and its limits."""
    from roadfed.field.provision import provision

    machines = provision(inventory, out)
    typer.echo(
        f"{out / 'bundles'} has a bundle for {', '.join(machines)}. Next: roadfed testbed deploy {out}"
    )


@app.command()
def node(bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="This machine's bundle.")]) -> None:
    """Run a machine's broker and nodes, which wait for runs. SIGTERM stops them."""
    # Nothing has started yet that would need stopping, and PyTorch takes a board long to import.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from roadfed.field.agent import serve

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("roadfed.node").setLevel(logging.INFO)
    serve(bundle)
    logging.shutdown()
    os._exit(0)  # Python would wait for a training job whose result nobody wants.


@app.command()
def timing(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    source: Source = "testbed",
    overrides: Overrides = None,
    testbed: Annotated[Path | None, typer.Option(metavar="DIR", help="Time these machines.")] = None,
    broker: Broker = None,
    boards: Annotated[
        str | None, typer.Option(metavar="N,N", help="Default: 1,5,10,20, or up to all.")
    ] = None,
    clients: Annotated[
        str | None, typer.Option(metavar="N,N", help="A board. Default: 1,7,14, or up to all.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of each case.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Time connecting, rounds, aggregation and transfers, on this machine or on a testbed."""
    scenario, counts = load(source, overrides), (_numbers("--boards", boards), _numbers("--clients", clients))
    from roadfed import display
    from roadfed.field import timing
    from roadfed.folder import RunFolder
    from roadfed.running import Where

    folder, trials = RunFolder(out), timing.plan(scenario, Where(not testbed, broker, testbed), *counts)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with display.counting("run", repeats * len(trials)) as advance:
        table = timing.study(trials, repeats, folder, advance)
    typer.echo(
        table.to_json(orient="records", indent=2)
        if as_json
        else timing.describe(table, scenario.training.rounds, out)
    )


@app.command()
def calibrate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new profile.")],
    source: Source = "testbed",
    overrides: Overrides = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Measure the link to this broker.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Or to the broker of this machine's vehicles.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure this board, and its link, into a profile for virtual runs."""
    if broker and bundle:
        raise InputError("Give --broker or --bundle, not both.")
    scenario = load(source, overrides)
    require_new(out)
    from broker import topics
    from broker.endpoint import parse_url
    from broker.errors import BrokerError
    from roadfed.field import calibration
    from roadfed.field.bundle import Bundle

    try:
        endpoint, topic = parse_url(broker) if broker else None, None
        if bundle:
            own = Bundle(bundle)
            me, rsus = (
                topics.address("machine", own.manifest.machine),
                own.manifest.limits.reach or own.manifest.roadside,
            )
            endpoint = own.endpoint(me, topics.address("rsu", next(iter(rsus), "")))
            topic = topics.topic("calibrate", topics.ROAD, me, me)
        profile = calibration.calibrate(scenario, endpoint, topic)
    except BrokerError as error:
        raise InputError(str(error)) from error
    write_new(out, profile.toml().encode())
    typer.echo(json.dumps(profile.model_dump(), indent=2) if as_json else calibration.describe(profile, out))


@testbed.command()
def deploy(
    folder: Folder,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", metavar="PATH", help="A model file or a data set; repeat for more."),
    ] = None,
    machines: Annotated[
        list[str] | None, typer.Option("--machine", metavar="NAME", help="Only this one; repeat for more.")
    ] = None,
    install: Annotated[bool, typer.Option(help="Install the libraries that a node needs.")] = True,
) -> None:
    """Copy each machine its bundle, your files and the package over ssh, and start its nodes."""
    from roadfed.field.deploy import deploy

    _tell(deploy(folder, files or (), machines or (), install))


@testbed.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show each machine's state. The exit status is 1 if one is silent or has other code."""
    from roadfed.field import status

    figures = status.status(folder)
    typer.echo(json.dumps(figures, indent=2) if as_json else status.describe(figures))
    raise typer.Exit(0 if status.is_well(figures) else 1)


@testbed.command()
def add(
    folder: Folder,
    vehicle: Vehicle,
    machine: Annotated[str, typer.Option(metavar="NAME", help="The machine that hosts it.")],
) -> None:
    """Give a machine one more vehicle."""
    from roadfed.field.membership import add

    _tell(add(folder, vehicle, machine))


@testbed.command()
def revoke(folder: Folder, vehicle: Vehicle) -> None:
    """Take a vehicle out, and have every broker refuse its certificate."""
    from roadfed.field.membership import revoke

    _tell(revoke(folder, vehicle))


def _tell(outcomes: Mapping[str, "Outcome"]) -> None:
    for machine, outcome in outcomes.items():
        typer.echo(f"{machine}: {outcome.message}", err=not outcome.done)
    raise typer.Exit(0 if all(outcome.done for outcome in outcomes.values()) else 1)


def _numbers(option: str, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} {text}: give whole numbers, such as 1,5,10.") from None
