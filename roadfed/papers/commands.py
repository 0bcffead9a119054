"""The `reproduce` command."""

import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadfed.options import AsJson, Overrides, settings_of

if TYPE_CHECKING:
    from roadfed.papers.reproducing import Reproduction

app = typer.Typer()


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="feddiscrete|rlafl", help="The paper.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or a reproduction's to go on with.")
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Minutes on the built-in sample. Not comparable with the paper.")
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs of each case. Default: 3, or 1 with --quick.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at once. Default: one to a core, up to 4.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Redraw a paper's figures and tables from our runs, with the published values beside ours."""
    values = settings_of(overrides)
    from learning.cores import core_count
    from roadfed.display import counting
    from roadfed.papers import reproducing

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = reproducing.reproduce(
            paper, out, quick, values, seeds, jobs or min(core_count(), 4), counting
        )
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. The finished runs are in {out}, and the same command goes on.", err=True)
        raise typer.Exit(1) from None
    except reproducing.RunsFailed as error:
        typer.echo(error, err=True)
        raise typer.Exit(1) from None
    rows = json.loads(result.comparison.to_json(orient="records"))
    figures = {"folder": str(out), "quick": quick, "remarks": result.remarks, "comparison": rows}
    typer.echo(json.dumps(figures, indent=2) if as_json else _describe(result, out))
    raise typer.Exit(int(result.failed))


def _describe(result: "Reproduction", out: Path) -> str:
    paired = result.comparison.query("published != ''")
    rows = [("", "published", "ours")] + [
        (claim, theirs, f"{ours:.4g}" + f" ({interval})" * bool(interval))
        for claim, theirs, ours, interval in paired[["claim", "published", "ours", "interval"]].to_numpy()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        [
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            *result.remarks,
            f"No row is like for like: {out / 'report.html'} says why, and has the other figures.",
        ]
    )
