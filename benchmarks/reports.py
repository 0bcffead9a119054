"""The figures of `docs/reports.md`: what a report weighs, and what it and a run's progress cost.

    python benchmarks/reports.py SCENARIO [KEY=VALUE ...]

Times are CPU seconds, so that other work on the machine does not count.
"""

import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from roadfed import run
from roadfed.options import load
from roadfed.reports.mapping import MapMaker
from roadfed.reports.progress import Progress
from roadfed.reports.writing import report

seconds = Counter()


def clock(owner, name):
    method = getattr(owner, name)

    def timed(*arguments):
        began = time.thread_time()
        try:
            return method(*arguments)
        finally:
            seconds[name, threading.current_thread() is threading.main_thread()] += time.thread_time() - began

    setattr(owner, name, timed)


if __name__ == "__main__":
    clock(Progress, "_keep")
    clock(MapMaker, "file")
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        folder = run(load(sys.argv[1], sys.argv[2:]), Path(scratch, "run")).folder
        whole, began = time.process_time() - began, time.process_time()
        page = report(folder, Path(scratch, "report.html"))
        print(
            f"report.html {page.stat().st_size / 1e6:.1f} MB in {time.process_time() - began:.2f} s; "
            f"map.json {(folder / 'map.json').stat().st_size / 1e6:.2f} MB in {seconds['file', True]:.2f} s; "
            f"progress {seconds['_keep', False]:.2f} s of the run's {whole:.1f} s"
        )
