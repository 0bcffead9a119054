"""The `sweep` command."""

import functools
import json
import signal
from pathlib import Path
from typing import Annotated

import typer

from roadfed.options import AsJson, Overrides, Source, load
from roadfed.sweeps.arguments import read_vary

app = typer.Typer()


@app.command()
def sweep(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or a sweep's to go on with.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values to try; repeat for a grid. Together: K,L=[A,X],[B,Y]."),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each case, from the scenario's seed.")] = 1,
    jobs: Annotated[int, typer.Option(metavar="N", help="Runs at once, on this machine.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run a grid of settings and seeds, here or on a Dask cluster."""
    scenario, values = load(source, overrides), read_vary(vary or ())
    from roadfed.sweeps.grid import Grid

    grid = Grid(scenario, values, seeds)
    from roadfed.sweeps import display
    from roadfed.sweeps.sweeping import conduct

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = conduct(grid, out, jobs, scheduler, functools.partial(display.progress, grid.keys))
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. The finished runs are in {out}, and the same command goes on.", err=True)
        raise typer.Exit(1) from None
    if as_json:
        tables = {"runs": result.runs, "means": result.means}
        rows = {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in tables.items()
        }
        typer.echo(json.dumps({"folder": str(out), "failed": result.failed, **rows}, indent=2))
    else:
        typer.echo(display.closing_lines(grid, result))
    if result.failed:
        typer.echo(display.failures(grid, result), err=True)
        raise typer.Exit(1)
