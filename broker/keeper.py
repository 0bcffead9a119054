"""Runs a command until standard input closes, then stops it and deletes its folder.

The input is a pipe from the run, which the system closes however the run ends, `kill -9` included.
Started as a script: `keeper.py FOLDER COMMAND...`.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading


def keep(folder: str, command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        child.kill()

    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    child.wait()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2:])
