import functools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from learning.errors import InputError
from roadfed.sweeps import tables
from roadfed.sweeps.arguments import read_vary
from roadfed.sweeps.folder import Record
from roadfed.sweeps.grid import Grid
from roadfed.sweeps.sweeping import sweep

ROOT = Path(__file__).resolve().parents[3]


def wide(width):
    def build(shape, outputs):
        return nn.Sequential(nn.Linear(shape[0], width), nn.Linear(width, outputs))

    return build


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("k=1, 2.5,mlp,", [1, 2.5, "mlp", None]),
        ("k='a,b',\"3\",driver's.csv,x", ["a,b", "3", "driver's.csv", "x"]),
        ("k=[a,b],[c]", ["[a,b]", "[c]"]),
        ('k={ id = "a},b", x = 2 },{ x = 3 }', [{"id": "a},b", "x": 2}, {"x": 3}]),
        ("k,l=[none,],(m.py:Attack,0.3)", [["none", None], ["m.py:Attack", 0.3]]),
    ],
)
def test_only_commas_outside_brackets_and_quotes_split(option, values):
    assert list(read_vary([option]).values()) == [values]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["k"], "KEY=A,B"), (["k=[1,2"], "closing ]"), (["k=1", "k=2"], "twice"), (["k,l=1,2"], "brackets")],
)
def test_a_bad_vary_option_says_how_to_write_it(options, message):
    with pytest.raises(InputError, match=message):
        read_vary(options)


def test_the_last_key_varies_fastest_and_seeds_count_up_from_the_scenarios(toy):
    vary = {("attack.kind", "attack.share"): [("none", 0), ("sign-flip", 0.3)], "training.epochs": [1, 2]}
    runs = [run.scenario for run in Grid(toy(seed=5), vary, 2).runs]
    assert [(own.attack.kind, own.attack.share, own.training.epochs, own.seed) for own in runs] == [
        (*attack, epochs, seed)
        for attack in (("none", 0), ("sign-flip", 0.3))
        for epochs in (1, 2)
        for seed in (5, 6)
    ]
    assert Grid(toy(), {"seed": np.array([7, 3])}, 1).seeds == [7, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {"training.epoch": [1]}}, "Did you mean training.epochs"),
        ({"vary": {"training.epochs": [1, 0]}}, "training.epochs = 0"),
        ({"vary": {"model.name": "mlp"}}, "needs a list"),
        ({"vary": {"training.epochs": []}}, "needs a list"),
        ({"vary": {"training.epochs": [1, 1]}}, "training.epochs=1 is in the grid twice"),
        ({"vary": {"attack.kind,attack.share": [("none",)]}}, "2 parts"),
        ({"vary": {"privacy.mechanism": ["gaussian"], "privacy.ledger": ["kept"]}}, "privacy.ledger: each"),
        ({"vary": {"model.name": [functools.partial(wide, threading.Lock())]}}, "cannot be sent"),
        ({"vary": {"training.epochs": range(1, 10**9)}}, "at most 10,000"),
        ({"seeds": 10**30}, "at most 10,000"),
        ({"seeds": 0}, "from 1"),
        ({"seeds": [1, 1]}, "Seed 1 is given twice"),
        ({"seeds": [-1]}, "seed = -1"),
        ({"seeds": 2, "vary": {"seed": [1]}}, "not both"),
        ({"jobs": 0}, "from 1"),
        ({"jobs": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(toy, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        sweep(toy(), out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_without_dask_a_scheduler_says_what_to_install(toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="pip install distributed"):
        sweep(toy(), scheduler="tcp://127.0.0.1:1")


def test_a_folder_with_other_files_is_left_alone(toy, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="neither empty nor a sweep's"):
        sweep(toy(), out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_objects_with_one_name_get_their_own_labels_and_runs_in_any_order(toy):
    forth, back = (Grid(toy(), {"model.name": list(map(wide, own))}, 1) for own in ((4, 8), (8, 4)))
    assert [case.labels["model.name"] for case in forth.cases] == ["python:build", "python:build #2"]
    assert forth.runs[0].identity != forth.runs[1].identity
    assert [run.identity for run in forth.runs] == [run.identity for run in reversed(back.runs)]


def test_one_changed_record_or_line_of_a_plugin_makes_another_run(toy, tmp_path):
    x, y, plugin = np.zeros((5000, 8)), np.arange(5000) % 2, tmp_path / "mine.py"

    def name():
        return Grid(toy(model__name=f"{plugin}:build"), {"data.source": [(x.copy(), y)]}, 1).runs[0].name

    plugin.write_text("WIDTH = 1")
    first, again = name(), name()
    x[2500, 3] = 1
    second = name()
    plugin.write_text("WIDTH = 2")
    assert first == again
    assert len({first, second, name()}) == 3


def test_an_object_is_known_again_in_another_process_but_not_after_an_edit():
    script = """
import abc, dataclasses, functools, torch, cloudpickle
from roadfed.fingerprint import Fingerprints
@dataclasses.dataclass
class Options(abc.ABC):
    width: int = 3
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kind = "a" in {"a", "b", "c", "d"}, Options(), WEIGHTS, DEPTH
WEIGHTS, DEPTH = torch.arange(4.0), 1
build = functools.partial(lambda shape: Net(), 2)
print(Fingerprints().of(build))
kind = cloudpickle.dumps(build())
print(Fingerprints().of(build))
DEPTH = 2
print(Fingerprints().of(build))
"""
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", "\n" * number + script],
            env=os.environ | {"PYTHONHASHSEED": str(number), "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in (1, 2)
    ]
    one, other = (process.communicate()[0].split() for process in processes)
    assert one == other
    assert one[0] == one[1] != one[2]


def test_means_leave_out_failed_runs_and_have_students_interval(toy):
    grid = Grid(toy(), {"training.vehicles_per_round": [None, 5]}, 4)
    accuracies = [0.5, 0.6, 0.7, 0.0, 0.9, 0.0, 0.0, 0.0]
    records = {
        run.identity: Record("done" if own else "failed", "runs/x", {"accuracy": own, "errors": {"model": 2}})
        for run, own in zip(grid.runs, accuracies, strict=True)
    }
    three, one = tables.means(grid, tables.runs(grid, records)).to_dict("records")
    half = 4.303 * 0.1 / 3**0.5  # From a table of t, for two degrees of freedom.
    parts = [three[f"accuracy_{part}"] for part in ("mean", "std", "low", "high")]
    assert parts == pytest.approx([0.6, 0.1, 0.6 - half, 0.6 + half], abs=1e-4)
    assert (three["n"], three["errors.model_mean"]) == (3, 2)
    assert (one["training.vehicles_per_round"], one["n"], one["accuracy_mean"]) == (5, 1, 0.9)
    assert np.isnan(one["accuracy_low"])
