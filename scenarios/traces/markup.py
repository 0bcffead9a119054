"""XML, streamed within limits, with errors that name the line."""

from collections.abc import Callable
from pathlib import Path
from typing import IO
from xml.parsers import expat

from learning.documents import MAX_DEPTH
from learning.errors import InputError

MAX_STRETCH = 16 * 2**20
"""Bytes from one tag to the next. A SUMO network can give a shape of many thousand points in one."""
BLOCK = 2**18

Attributes = dict[str, str]


class EnoughError(Exception):
    """Raised by a handler that needs no more of the document."""


def parse(
    parser: expat.XMLParserType,
    file: IO[bytes],
    path: Path,
    what: str,
    start: Callable[[str, Attributes], None],
    end: Callable[[], None] | None = None,
) -> None:
    """The handlers raise `KeyError` for a missing attribute and `ValueError` for a bad one."""
    depth, stretch = 0, 0

    def enter(tag: str, attributes: Attributes) -> None:
        nonlocal depth, stretch
        depth, stretch = depth + 1, 0
        if depth > MAX_DEPTH:
            raise ValueError(f"elements are nested deeper than the limit of {MAX_DEPTH}. Close each")
        start(tag, attributes)

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1
        if end:
            end()

    def declare(*_: object) -> None:
        raise ValueError("entities and default attributes are not read. Remove the <!DOCTYPE>")

    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    # Either lets a few bytes stand for any number.
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declare
    try:
        while block := file.read(BLOCK):
            stretch += len(block)
            parser.Parse(block)
            if stretch > MAX_STRETCH:
                raise ValueError(
                    f"a tag, text or comment is longer than the limit of {MAX_STRETCH >> 20} MiB. "
                    "Check that it is closed"
                )
        parser.Parse(b"", True)
    except EnoughError:
        return
    except InputError:
        raise
    except expat.ExpatError as error:
        raise InputError(f"{path} is not whole {what}: {error}.") from error
    except KeyError as error:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}: the attribute {error} is missing."
        ) from error
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: {error!s:.200}.") from error
