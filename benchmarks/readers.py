"""Times each reader on a small file and on a large one, beside the library call that only parses it.

    python benchmarks/readers.py [FORM ...] [--file PATH]

The files are made up, unless `--file` gives one of yours for a single form. Each reading has a forked process
of its own, and its seconds are CPU time. Linux only, for the memory.
"""

import argparse
import logging
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from forms import FORMS


@dataclass(frozen=True)
class Row:
    form: str
    count: int | None
    """Of rows or records, in a file that was made up."""
    megabytes: float
    seconds: float
    peak_megabytes: float
    """Beyond what the process held before."""
    plain_seconds: float | None


def rows(names: Iterable[str] = FORMS) -> Iterator[Row]:
    for name in names:
        for count in FORMS[name].sizes[1:]:
            with tempfile.TemporaryDirectory() as folder:
                path = _apart(_write, name, Path(folder), count)
                size = sum(file.lstat().st_size for file in Path(folder).rglob("*") if file.is_file())
                yield _apart(_measure, name, path, count, size)


def _apart(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(job, *arguments).result()


def _write(name, folder, count):
    return FORMS[name].written(folder, count)


def _measure(name, path, count, size):
    form = FORMS[name]
    # Imports and compiled patterns are paid once in a process, whatever the file's size.
    with tempfile.TemporaryDirectory() as folder:
        form.read(form.written(Path(folder)))
    Path("/proc/self/clear_refs").write_text("5")
    before = _memory("VmRSS")
    seconds, peak = _seconds(form.read, path), _memory("VmHWM") - before
    return Row(
        name, count, size / 1e6, seconds, peak, _seconds(form.plain, path) if form.plain and count else None
    )


def _seconds(read, path):
    began = time.process_time()
    read(path)
    return time.process_time() - began


def _memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Forms: {', '.join(FORMS)}.")
    parser.add_argument("forms", nargs="*", metavar="FORM")
    parser.add_argument("--file", type=Path)
    options = parser.parse_args()
    if not set(options.forms) <= FORMS.keys() or (options.file and len(options.forms) != 1):
        parser.error(f"choose from {', '.join(FORMS)}, and just one with --file")
    logging.disable(logging.WARNING)
    if file := options.file:
        found = [_apart(_measure, options.forms[0], file.resolve(), None, file.stat().st_size)]
    else:
        found = rows(options.forms or FORMS)
    print(f"{'form':18}{'rows':>10}{'MB':>8}{'seconds':>9}{'MB/s':>8}{'peak MB':>9}{'plain s':>9}")
    for row in found:
        plain = "" if row.plain_seconds is None else f"{row.plain_seconds:.3f}"
        print(
            f"{row.form:18}{row.count or '':>10}{row.megabytes:8.2f}{row.seconds:9.3f}"
            f"{row.megabytes / row.seconds:8.1f}{row.peak_megabytes:9.0f}{plain:>9}",
            flush=True,
        )


if __name__ == "__main__":
    main()
