"""Running a command, and seeing when it prints and how much memory its processes take together."""

import contextlib
import itertools
import os
import re
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS, TREE_EVERY = 0.05, 5


@dataclass(frozen=True)
class Watched:
    lines: list[tuple[float, str]]
    """Standard output and error, with the seconds since the start."""
    seconds: float
    cpu_seconds: float
    megabytes: float


def _own_peak(process):
    """Exact. The peak that `wait4` gives would include this process, which the other was forked from."""
    with contextlib.suppress(OSError, TypeError):
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
    return 0


def _shares(process):
    """Of it and its descendants: proportional set sizes, so that a page which they share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        children = process.children(recursive=True)
        for member in [process, *children] if children else ():
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def watch(command, environment=None):
    began, lines, peak = time.perf_counter(), [], 0
    with tempfile.TemporaryDirectory() as folder:
        process = psutil.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        ended = threading.Event()

        def sample():
            nonlocal peak
            for turn in itertools.count(1):
                if ended.wait(SAMPLE_SECONDS):
                    return
                peak = max(peak, _own_peak(process), 0 if turn % TREE_EVERY else _shares(process))

        threading.Thread(target=sample, daemon=True).start()
        lines += ((time.perf_counter() - began, line.rstrip()) for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        ended.set()
    if status:
        raise RuntimeError("\n".join([f"{command} failed:", *(line for _, line in lines[-30:])]))
    return Watched(lines, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6)
