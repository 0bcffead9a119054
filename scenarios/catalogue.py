"""The built-in scenarios. The first line of each file is a comment that describes it."""

import os
from pathlib import Path

from learning.errors import InputError, nearest
from learning.files import reported

FOLDER = Path(__file__).parent / "builtin"


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def describe(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


@reported()
def locate(source: str) -> Path:
    """A built-in's name always means the built-in, whatever the working folder holds."""
    scenarios = built_in()
    path = scenarios.get(source) or Path(os.path.expanduser(source))  # noqa: PTH111 (it raises on ~nobody)
    if not path.is_file():
        choices = [*scenarios, *map(str, sorted(path.parent.glob("*.toml")))]
        raise InputError(
            f"{source} is neither a scenario file nor a built-in scenario. {nearest(source, choices)}"
        )
    return path
