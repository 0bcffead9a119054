"""Fuzzes each reader with atheris, from a small valid file. It needs `pip install atheris`.

    python benchmarks/fuzz.py [FORM ...] [--seconds 10] [--out fuzz]

A reader must give finite numbers or refuse the file, within 5 s and 2 GB. `--out` keeps each form's corpus,
from which a later run goes on, and an input and a traceback for each kind of fault.
"""

import argparse
import logging
import os
import random
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

OURS = ["broker", "cloud", "learning", "roadfed", "scenarios", "vehicle_obu"]
TIMEOUT, MEGABYTES = 5, 2048

with atheris.instrument_imports(include=OURS, enable_loader_override=False):
    from damage import with_a_value_changed
    from forms import FORMS

    import learning.images
    import learning.tabular.load  # noqa: F401 (these two are imported late, and would go unseen)


def fuzz(name, seconds, out, scratch):
    """Never returns: libFuzzer ends the process."""
    form, corpus, seen = FORMS[name], out / "corpus", set()
    path = form.written(scratch / "input")
    assert form.accepts(path)
    corpus.mkdir(exist_ok=True)
    (corpus / "valid").write_bytes(path.read_bytes())

    def test(data):
        path.write_bytes(data)
        try:
            form.accepts(path)
        except Exception as error:
            # Noted and passed over, so that one run finds every kind.
            frames = traceback.extract_tb(error.__traceback__)
            place = [f for f in frames if "site-packages" not in f.filename][-1]
            if (
                kind := f"fault-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            ) not in seen:
                seen.add(kind)
                (out / kind).write_bytes(data)
                (out / f"{kind}.txt").write_text(traceback.format_exc(), errors="replace")

    def mutate(data, most, seed):
        rng = random.Random(seed)
        return with_a_value_changed(data, rng)[:most] if rng.random() < 0.5 else atheris.Mutate(data, most)

    limits = [f"-max_total_time={seconds}", f"-timeout={TIMEOUT}", f"-rss_limit_mb={MEGABYTES}"]
    files = [f"-max_len={2 * path.stat().st_size + 1024}", f"-artifact_prefix={out}/fault-", str(corpus)]
    atheris.Setup(
        [name, "-print_final_stats=1", "-len_control=0", *limits, *files], test, custom_mutator=mutate
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Forms: {', '.join(FORMS)}.")
    parser.add_argument("forms", nargs="*", metavar="FORM")
    parser.add_argument("--seconds", type=int, default=10, help="for each form")
    parser.add_argument("--out", type=Path, default=Path("fuzz"))
    options, failed = parser.parse_args(), False
    if not set(options.forms) <= FORMS.keys():
        parser.error(f"choose from {', '.join(FORMS)}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in options.forms or FORMS:
        (out := options.out.resolve() / name).mkdir(parents=True, exist_ok=True)
        for old in out.glob("fault-*"):
            old.unlink()
        with tempfile.TemporaryDirectory() as scratch, (out / "log").open("w") as log:
            if not (child := os.fork()):
                os.dup2(log.fileno(), sys.stderr.fileno())
                tempfile.tempdir = scratch
                fuzz(name, options.seconds, out, Path(scratch))
            _, status, used = os.wait4(child, 0)
        runs = re.search(r"number_of_executed_units: (\d+)", (out / "log").read_text(errors="replace"))
        faults = sorted(file.name for file in out.glob("fault-*") if not file.suffix)
        faults += [f"it stopped early: see {out / 'log'}"] * bool(status)
        count, cpu = int(runs[1]) if runs else 0, used.ru_utime + used.ru_stime
        print(f"{name:26}{count:>10,} executions in {cpu:.0f} s of CPU  {', '.join(faults)}", flush=True)
        failed = failed or bool(faults)
    sys.exit(failed)


if __name__ == "__main__":
    main()
