"""The `roadfed` command, for the benchmarks that go through it."""

import json
import subprocess
import sys

from learning.cores import side_by_side

__all__ = ["line", "roadfed", "side_by_side"]


def line(*arguments, settings=None):
    overrides = [f"--set={key}={'' if value is None else value}" for key, value in (settings or {}).items()]
    return [sys.executable, "-m", "roadfed", *map(str, arguments), *overrides]


def roadfed(*arguments, settings=None, figures=True):
    done = subprocess.run(
        line(*arguments, *["--json"] * figures, settings=settings), capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{done.args} ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout) if figures else None
