"""Running a command, and seeing when it prints and how much memory its processes take together."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass

import psutil

SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Watched:
    lines: list[tuple[float, str]]
    """Standard output and error, with the seconds since the start."""
    seconds: float
    cpu_seconds: float
    megabytes: float


def _shares(process):
    """Proportional set sizes, so that a page which processes share counts once."""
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
            while not ended.wait(SAMPLE_SECONDS):
                peak = max(peak, _shares(process))

        threading.Thread(target=sample, daemon=True).start()
        lines += ((time.perf_counter() - began, line.rstrip()) for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        ended.set()
    if status:
        raise RuntimeError("\n".join([f"{command} failed:", *(line for _, line in lines[-30:])]))
    # The kernel knows the exact peak of the largest single process.
    megabytes = max(peak, usage.ru_maxrss * 1024) / 1e6
    return Watched(lines, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes)
