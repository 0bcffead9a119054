"""Each form of file with its reader, for `readers.py`, `fuzz.py` and the tests that damage files."""

import csv
import functools
import gzip
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from unittest import mock
from xml.parsers import expat

import msgpack
import numpy as np
import pandas as pd
import samples
from PIL import Image
from pydantic import BaseModel

from broker.codec import decode
from broker.errors import ProtocolError
from broker.parcel import unpack_arrays
from cloud.policy import Policy
from learning.data import data_for, load_data, read_inputs
from learning.errors import InputError
from learning.privacy.ledger import Ledger, Terms
from learning.settings import DataSettings
from learning.tabular.recipe import Recipe
from learning.text import read_text
from roadfed import options, run
from roadfed.field.inventory import read_inventory
from roadfed.predicting import predict
from roadfed.reports import members
from roadfed.reports.writing import view_of
from rsu_edge.settings import RsuSettings
from scenarios.schema import Scenario
from scenarios.settings import MobilitySettings
from scenarios.sites import read_sites
from scenarios.throughput import read_throughput
from scenarios.traces import load
from scenarios.traces.sumo import read_frame
from vehicle_obu.calibrated import read_calibration


@dataclass(frozen=True)
class Form:
    file: str
    """Below a folder of its own. It is the one that gets damaged, if the form has several."""
    write: Callable[[Path, int], None]
    read: Callable[[Path], object]
    sizes: tuple[int, ...]
    """The fewest rows or records that make a valid file, and then those that are timed."""
    plain: Callable[[Path], object] | None = None
    """The library call that parses the same file, and checks nothing."""
    refusal: type[Exception] = InputError

    def written(self, folder: Path, count: int | None = None) -> Path:
        (path := folder / self.file).parent.mkdir(parents=True, exist_ok=True)
        self.write(path, count or self.sizes[0])
        return path

    def accepts(self, path: Path) -> bool:
        """Raises if the reader does anything but give finite numbers or refuse the file."""
        try:
            result = self.read(path)
        except self.refusal:
            return False
        assert is_finite(result), f"NaN or infinity from {path}"
        return True


def is_finite(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f" or bool(np.isfinite(value).all())
    if isinstance(value, pd.DataFrame):
        return is_finite(value.select_dtypes("number").to_numpy(float))
    if is_dataclass(value):
        # A naive forecast has no error where it has no reading.
        return all(is_finite(getattr(value, own.name)) for own in fields(value) if own.name != "baselines")
    if isinstance(value, BaseModel | Mapping):
        return all(map(is_finite, dict(value).values()))
    return not isinstance(value, list | tuple) or all(map(is_finite, value))


def _source(above: int = 0, side: int | None = None):
    return lambda path: load_data(str([path, *path.parents][above]), side)


def _table(**settings):
    return lambda path: data_for(DataSettings(source=str(path), target="y", **settings), 1, private=False)


def _load_trace(path):
    return load.load_trace(MobilitySettings(kind="trace", path=str(path)))


def _trace(path):
    with mock.patch.object(load, "cached", lambda files, key, parse: parse()):
        return _load_trace(path)


def _entry(path, count):
    """`path` is a link to the cache's entry for a trace beside it."""
    samples.gps(path.with_name("a.csv"), count)
    _from_cache(path)
    path.symlink_to(next(path.parent.glob("traces/*")))


def _from_cache(path):
    with mock.patch.dict(os.environ, ROADFED_CACHE=str(path.parent)):
        return _load_trace(path.with_name("a.csv"))


def _overridden(path):
    # No command line can hold a NUL.
    lines = path.read_bytes().replace(b"\0", b"").decode(errors="surrogateescape").split("\n")
    return options.load("parked", list(filter(None, lines)))


def _ledger(path):
    ledger = Ledger.open("bus", Terms(**samples.TERMS), lambda _: path.read_bytes())
    assert all(0 < level <= samples.TERMS["epsilon"] for level in ledger.levels)
    return ledger


def _answers(path):
    questions = Recipe.parse(read_text(path)).questions(path.with_name("new.csv"))
    return questions.x, questions.answers(np.ones((len(questions.x), 1), np.float32))


@functools.cache
def _a_run():
    """Kept for as long as the process, with the folder."""
    keeper = tempfile.TemporaryDirectory()
    np.savez(data := Path(keeper.name, "data.npz"), x=np.eye(4)[np.arange(80) % 4], y=np.arange(80) % 2)
    settings = {
        "data.source": data,
        "model.name": "forecaster",
        "fleet.vehicles": 2,
        "rsus.count": 1,
        "training.rounds": 2,
        "defence.kind": "trust",
        "radio.kind": "disc",
    }
    return run(Scenario.load("parked", settings), out=Path(keeper.name, "run")).folder, keeper


def _run_folder(path, count):
    """With so many times the transfers."""
    shutil.copytree(_a_run()[0], path.parent, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.html"))
    head, _, rows = (transfers := path.with_name("transfers.csv")).read_text().partition("\n")
    transfers.write_text(f"{head}\n{rows * count}")
    samples.npy(path.with_name("new.npy"), 2)


def _sweep_folder(path, count):
    (path.parent / "sweep.json").write_text(json.dumps({"format_version": 1, "vary": ["data.alpha"]}))
    with path.with_name("sweep.csv").open("w", newline="") as file:
        rows = [(f"runs/{n}", "done", "", n // 2 + 0.5, n % 2) for n in range(count)]
        csv.writer(file).writerows([("folder", "status", "message", "data.alpha", "seed"), *rows])
    for folder, *_ in rows:
        _run_folder(path.parent / folder / "summary.json", 1)


def _report(path):
    members._finished.cache_clear()
    view_of([path.parent])


def _report_and_comparison(path):
    _report(path)
    view_of([path.parent, _a_run()[0]])


def _csv(delimiter=",", **more):
    return lambda path: pd.read_csv(path, sep=delimiter, **more)


def _xml(path):
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: None
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        parser.ParseFile(file)


def _pictures(path):
    return [np.asarray(Image.open(file)) for file in path.parents[1].glob("*/*")]


def _json(path):
    return json.loads(path.read_bytes())


ROWS, FEWER = (9, 20_000, 400_000), (9, 10_000, 200_000)
SERIES = _table(time="when", group="junction")
COMPARED = ("summary.json", "scenario.toml", "rounds.csv")
ONLY_REPORTED = ("map.json", "updates.csv", "vehicles.csv", "classes.csv", "confusion.csv")

FORMS = {
    "idx": Form("train-images-idx3-ubyte", samples.idx, _source(1), (4, 3000, 60_000), Path.read_bytes),
    "npz": Form("a.npz", samples.npz, _source(), (6, 1000, 20_000), lambda path: dict(np.load(path))),
    "npy": Form("a.npy", samples.npy, lambda path: read_inputs(path, (4,)), (2, 10**5, 2 * 10**6), np.load),
    "cifar": Form("a.tar", samples.cifar, _source(), (6, 1500, 30_000), Path.read_bytes),
    "png-folder": Form("0/0.png", samples.images, _source(2), (6, 200, 4000), _pictures),
    "jpeg-folder": Form("0/0.jpg", samples.images, _source(2, 32), (6, 200, 4000), _pictures),
    "tiff-folder": Form("0/0.tif", samples.images, _source(2, 32), (6,)),
    "table": Form("a.csv", samples.table, _table(), (16, *ROWS[1:]), _csv()),
    "spreadsheet": Form(
        "a.csv",
        samples.spreadsheet,
        _table(),
        (16, *FEWER[1:]),
        _csv(";", decimal=",", skiprows=2, encoding="cp1252"),
    ),
    "wide-table": Form("a.csv", samples.wide_table, _table(), (16, 250, 5000), _csv()),
    "iso-series": Form("a.csv", samples.iso_series, SERIES, (24, *FEWER[1:]), _csv(parse_dates=["when"])),
    "local-series": Form(
        "a.csv",
        samples.local_series,
        SERIES,
        (24, *FEWER[1:]),
        _csv(parse_dates=["when"], date_format="%d/%m/%Y %I:%M %p"),
    ),
    "fcd": Form("a.xml", samples.fcd, _trace, ROWS, _xml),
    "fcd-gzip": Form("a.xml.gz", samples.packed_fcd, _trace, ROWS, _xml),
    "sumo-csv": Form("a.csv", samples.sumo_csv, _trace, ROWS, _csv(";")),
    "gps": Form("a.csv", samples.gps, _trace, ROWS, _csv()),
    "dated-gps": Form("a.csv", samples.dated_gps, _trace, FEWER, _csv(parse_dates=["timestamp"])),
    "gps-folder": Form(
        "0.csv",
        samples.gps_folder,
        lambda path: _trace(path.parent),
        (4, 3000, 60_000),
        lambda path: list(map(pd.read_csv, path.parent.iterdir())),
    ),
    "gpx": Form("a.gpx", samples.gpx, _trace, FEWER, _xml),
    "ns-2": Form("a.tcl", samples.ns2, _trace, FEWER),
    "cached-trace": Form("entry", _entry, _from_cache, ROWS),
    "network": Form("a.net.xml", samples.network, read_frame, (1, 100_000)),
    "sites": Form(
        "a.csv",
        samples.sites,
        lambda path: read_sites(RsuSettings(positions=str(path))),
        (3, 250, 5000),
        _csv(),
    ),
    "mahimahi": Form("a.down", samples.mahimahi, read_throughput, (9, 50_000, 10**6), _csv()),
    "rate-pairs": Form("a.log", samples.rate_pairs, read_throughput, FEWER, _csv("\t")),
    "byte-log": Form("a.log", samples.byte_log, read_throughput, FEWER, _csv(" ")),
    "g-nettrack": Form(
        "a.csv",
        samples.gnettrack,
        read_throughput,
        FEWER,
        _csv(parse_dates=["Timestamp"], date_format="%Y.%m.%d_%H.%M.%S"),
    ),
    "scenario": Form("a.toml", samples.scenario, Scenario.load, (1, 250, 5000)),
    "set": Form("arguments", samples.overrides, _overridden, (1, 100)),
    "profile": Form("a.toml", samples.profile, read_calibration, (1, 1)),
    "policy": Form(
        "a.json", samples.policy, lambda path: Policy.load(path).agent(8), (2, 500, 10_000), _json
    ),
    "ledger": Form("a.json", samples.ledger, _ledger, (2, 5000, 100_000), _json),
    "inventory": Form("a.toml", samples.inventory, read_inventory, (1, 100, 2000)),
    "recipe": Form("table.json", samples.recipe, _answers, (1, 1)),
    "series-recipe": Form("table.json", samples.series_recipe, _answers, (1,)),
    **{
        f"predict-{file}": Form(
            file, _run_folder, lambda path: predict(path.parent, path.with_name("new.npy")), (1,)
        )
        for file in ("summary.json", "scenario.toml", "model.safetensors")
    },
    "run-transfers.csv": Form("transfers.csv", _run_folder, _report, (1, 1000, 20_000), _csv()),
    **{f"run-{file}": Form(file, _run_folder, _report_and_comparison, (1,)) for file in COMPARED},
    **{f"run-{file}": Form(file, _run_folder, _report, (1,)) for file in ONLY_REPORTED},
    "sweep.csv": Form("sweep.csv", _sweep_folder, _report, (2, 5, 100)),
    "sweep.json": Form("sweep.json", _sweep_folder, _report, (2,)),
    "message": Form(
        "a.bin",
        samples.message,
        lambda path: decode(path.read_bytes()),
        (2, 250, 5000),
        lambda path: msgpack.unpackb(path.read_bytes()),
        ProtocolError,
    ),
    # Whether a parcel's values are finite is for the job that inspects it.
    "parcel": Form(
        "a.bin",
        samples.parcel,
        lambda path: list(unpack_arrays(path.read_bytes())),
        (2, 10**5, 2 * 10**6),
        refusal=ProtocolError,
    ),
}
