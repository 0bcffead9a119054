"""Runs a command until standard input closes, then stops it and deletes its folder.

The input is a pipe from the run, which the system closes however the run ends, `kill -9` included.
Started as a script: `keeper.py FOLDER COMMAND...`.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

PR_SET_PDEATHSIG = 1


def keep(folder: str, command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=_tie())

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        child.kill()

    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    child.wait()
    shutil.rmtree(folder, ignore_errors=True)


def _tie() -> Callable[[], None] | None:
    """What a child calls so that the system kills it when the keeper itself is killed. Only Linux can."""
    if sys.platform != "linux":
        return None
    prctl, keeper = ctypes.CDLL(None).prctl, os.getpid()

    def die_with_keeper() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != keeper:
            os._exit(1)

    return die_with_keeper


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2:])
