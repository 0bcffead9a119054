"""XML, streamed, with errors that name the line."""

from pathlib import Path
from typing import IO
from xml.parsers import expat

from learning.errors import InputError

Attributes = dict[str, str]


class EnoughError(Exception):
    """Raised by a handler that needs no more of the document."""


def parse(parser: expat.XMLParserType, file: IO[bytes], path: Path, what: str) -> None:
    """The parser's handlers raise `KeyError` for a missing attribute and `ValueError` for a bad one."""
    try:
        parser.ParseFile(file)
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
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: {error}.") from error
