"""A run as a worker does it. Its files travel back, because the worker may be on another machine."""

import pickle
import tempfile
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from learning.cores import share_of_cores
from learning.errors import InputError
from roadfed.folder import RunFolder
from roadfed.running import Where, attempt

# A run changes PyTorch's state for the whole process, and a Dask worker may serve several sweeps.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    files: dict[str, bytes] = field(default_factory=dict)
    """The run folder, by relative path."""
    failure: str | None = None
    trace: str = ""


def perform(order: bytes, cores: int) -> Outcome:
    """Run a pickled scenario. Whatever goes wrong with it is in the outcome."""
    with (
        _ONE_AT_A_TIME,
        share_of_cores(cores),
        tempfile.TemporaryDirectory(prefix="roadfed-") as scratch,
    ):
        folder, error = Path(scratch), None
        try:
            # Each report would hold its own 5 MB of Plotly.
            bare = RunFolder(folder, bare=True)
            result, error = attempt(pickle.loads(order), bare, Where(), None)
            # A run that stalls is a result. Leaving it out would flatter whatever made it stall.
            failure = result.summary["message"] if error else None
        except (Exception, SystemExit) as raised:
            failure, error = _explain(raised), raised
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return Outcome(files, failure, "".join(traceback.format_exception(error)) if error else "")


def _explain(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"The worker cannot import {error.name}, which the scenario needs. Install it there."
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
