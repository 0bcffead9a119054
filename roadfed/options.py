"""What the commands share: the scenario argument, overrides, and files that must be new."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from learning.errors import InputError

if TYPE_CHECKING:
    from scenarios.schema import Scenario

Source = Annotated[str, typer.Argument(metavar="SCENARIO", help="A TOML file or a built-in name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; repeat for more. KEY= unsets it."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def require_new(*paths: Path) -> None:
    """Before long work, so that none is lost to a file that cannot be written."""
    for path in paths:
        write_new(path, b"")
        path.unlink()


def write_new(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file with --out.") from error


def load(source: str, overrides: list[str] | None) -> "Scenario":
    from scenarios.schema import Scenario

    return Scenario.load(source, settings_of(overrides))


def settings_of(overrides: list[str] | None) -> dict[str, Any]:
    values = {}
    for override in overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as KEY=VALUE, such as training.rounds=20.")
        values[key.strip()] = typed(text.strip())
    return values


def typed(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text or None
