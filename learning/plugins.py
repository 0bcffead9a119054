"""Users' own code, named in a scenario as `file.py:name` or passed as an object."""

import hashlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from learning.errors import InputError
from learning.given import Given


def find(spec: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """The built-in of that name, the user's object, or else the function or class in the user's file."""
    if isinstance(spec, Given):
        given: Callable[..., Any] = spec.value
        return given
    if spec in built_in:
        return built_in[spec]
    file, _, name = spec.rpartition(":")
    path = Path(file)
    if not path.is_file():
        raise InputError(f"{file or spec}: no such file.")
    module = types.ModuleType(f"roadfed_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    # Last on the path: the file can import its neighbours, and none of them can shadow a package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with blamed_on(spec, "importing it"):
        # Compiled afresh, because cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), file, "exec"), module.__dict__)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        raise InputError(f"{file} defines no function or class named {name}.")
    return found


@contextmanager
def blamed_on(spec: str, doing: str) -> Iterator[None]:
    """Report an exception from the code named by `spec` as bad input, with the line of the user's file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        file = spec.rpartition(":")[0]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else spec
        raise InputError(f"{where}: {doing} raised {type(error).__name__}: {error}") from error


def neighbours(folder: Path) -> dict[str, Path]:
    """The modules that have been imported from a folder of users' files, by name."""
    files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and file.removesuffix(".py").removesuffix("/__init__") == str(folder / name.replace(".", "/"))
    }
