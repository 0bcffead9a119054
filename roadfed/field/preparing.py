"""From an order to a machine's nodes, within the machine's own limits. A refusal is an `InputError`."""

import functools
import gc
import importlib
import logging
import sys
import zlib
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from broker.parcel import unpack_arrays
from broker.topics import name_of, role_of
from learning import plugins
from learning.arrays import Array
from learning.data import data_for, read_own
from learning.errors import InputError
from learning.learner import Learner
from learning.records import DataSet, Records, joined
from learning.settings import DATA_SETS, DataSettings
from learning.streams import stream
from roadfed.field import control
from roadfed.field.bundle import FILES, Bundle
from roadfed.field.control import Order
from scenarios.schema import Scenario
from scenarios.troupe import Troupe

SECTIONS = ("data", "model", "training", "attack", "defence", "privacy", "edge")
CODE = (
    ("model", "name"),
    ("training", "algorithm"),
    ("attack", "kind"),
    ("defence", "kind"),
    ("training", "step"),
    ("training", "selection"),
)
"""The settings that can name a user's file."""
SEND_IT = "Send it with: roadfed testbed deploy DIR --file"

log = logging.getLogger("roadfed.node")


def checksum(data: DataSet) -> int:
    x, y = (np.ascontiguousarray(array).data for array in (data.train.x, data.train.y))
    return zlib.crc32(y, zlib.crc32(x))


def own_holders(order: Order) -> list[str]:
    role = "rsu" if order.settings.get("edge", {}).get("mode") == "train" else "vehicle"
    return [name_of(node) for node in order.nodes if role_of(node) == role]


def prepare(bundle: Bundle, order: Order) -> Troupe:
    files = (bundle.path / FILES).resolve()
    # The last run's are let go: its code may have been deployed again, and its learner is in cycles.
    for name in plugins.neighbours(files):
        del sys.modules[name]
    importlib.invalidate_caches()
    gc.collect()
    scenario, holders = _scenario(files, order), own_holders(order)
    has_own = bool(holders and order.own_data and bundle.manifest.limits.data)
    if holders and not has_own:
        data, rows = _shared(bundle, scenario, order), dict(unpack_arrays(order.records.rows))
    else:
        data, rows = _assembled(order, {name: _own(bundle, order, name) for name in holders})
        scenario = scenario.changed(data={"public": _public_count(order)})
    # Other machines' holders are known by name alone.
    elsewhere = rows[holders[0]] if holders else rows[""]
    learner = Learner(
        scenario,
        data,
        order.holders,
        order.relays,
        "each node trains for itself",
        seeded=False,
        in_tranches=order.in_tranches,
        dealt=(rows[""], [rows.get(holder, elsewhere) for holder in order.holders]),
    )
    for path in plugins.neighbours(files).values():
        _check_code(path, files, order)
    if has_own:
        learner.elsewhere = {holder: learner.samples(holder) for holder in holders}
    return Troupe(scenario, learner, order.chunks, order.questions.__getitem__)


def _scenario(files: Path, order: Order) -> Scenario:
    """Whatever path an order gives, it names a file that was deployed."""
    if order.build != control.build():
        raise InputError(
            f"It has roadfed {control.build()}, and the operator has {order.build}. "
            "Run: roadfed testbed deploy DIR"
        )
    settings = {key: order.settings[key] for key in ("seed", "rsus", *SECTIONS)}
    for section, key in CODE:
        file, _, name = str(settings[section].get(key, "")).rpartition(":")
        if file:
            _check_code(path := files / Path(file).name, files, order)
            settings[section] = {**settings[section], key: f"{path}:{name}"}
    try:
        return Scenario.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"It cannot read the settings: {error.errors()[0]['msg']}.") from error


def _check_code(path: Path, files: Path, order: Order) -> None:
    name = path.relative_to(files)
    if not path.is_file():
        raise InputError(f"It has no {name}, and takes no code over MQTT. {SEND_IT} {name}")
    if control.digest([path]) != order.code.get(name.as_posix()):
        raise InputError(f"Its {name} is not the same as the operator's. {SEND_IT} {name.parts[0]}")


def _shared(bundle: Bundle, scenario: Scenario, order: Order) -> DataSet:
    """The scenario's own data set, of which its holders take their shards."""
    limits, name = bundle.manifest.limits, Path(order.settings["data"]["source"]).name
    folders = [bundle.path / FILES, *([_local(bundle, limits.datasets)] if limits.datasets else [])]
    found = [folder / name for folder in folders if name not in ("", "..") and (folder / name).exists()]
    if not (found or name in DATA_SETS):
        raise InputError(f"It has no data set {name} in {' or '.join(map(str, folders))}. {SEND_IT} {name}")
    settings = scenario.data.model_copy(update={"source": str(found[0]) if found else name})
    # Only a table's reading depends on the run.
    of_the_run = (scenario.seed, scenario.privacy.mechanism != "none") if settings.target else (0, False)
    arguments = settings.model_dump_json(), *of_the_run
    for _ in range(2):
        if checksum(data := _loaded(*arguments)) == order.records.checksum:
            return data
        _loaded.cache_clear()
    raise InputError(f"Its {name} does not hold the same records as the operator's. {SEND_IT} {name}")


@functools.lru_cache(maxsize=1)
def _loaded(settings: str, seed: int, private: bool) -> DataSet:
    return data_for(DataSettings.model_validate_json(settings), seed, private)


def _own(bundle: Bundle, order: Order, holder: str) -> Records:
    manifest, pattern = bundle.manifest, str(bundle.manifest.limits.data)
    # A cap is kept by name, so the same records may not be a vehicle's in one run and an RSU's in the next.
    holders = (
        manifest.nodes if manifest.limits.epsilon else manifest.vehicles if order.relays else manifest.rsus
    )
    if "{name}" not in pattern and len(holders) > 1:
        raise InputError(f"Its holders would all have the same records. Put {{name}} in data = {pattern}.")
    if not order.records.has_classes or order.settings["data"].get("target"):
        raise InputError("Its own data is labelled arrays, and this scenario learns from a table.")
    path = _local(bundle, pattern.replace("{name}", holder))
    try:
        records = read_own(path, order.records.shape, order.records.outputs)
    except InputError as error:
        log.error(error)  # It may quote the records, so it stays on this machine.
        raise InputError(
            f"{path} is missing, or does not fit the scenario's data. Its own log says why."
        ) from None
    # An order by label would give the labels away, where records are released in tranches.
    return records.subset(stream(0, "own order").permutation(len(records)))


def _local(bundle: Bundle, path: str) -> Path:
    return bundle.path / Path(path).expanduser()


def _public_count(order: Order) -> int:
    """Where none were sent, no noise needs them, and the blanks stand in."""
    public = unpack_arrays(order.records.public)
    return len(public["y"]) if public else 2


def _assembled(order: Order, own: dict[str, Records]) -> tuple[DataSet, dict[str, Array]]:
    """In place of the scenario's data: the public records, two blanks, and the holders' own."""
    facts, public = order.records, unpack_arrays(order.records.public)
    # An attack looks for its classes when it is set up.
    labels = np.array([order.settings["attack"][key] for key in ("source", "target")]) % facts.outputs
    blanks = Records(
        np.zeros((2, *facts.shape), np.uint8), labels.astype(np.int64 if facts.has_classes else "f4")
    )
    parts = [*([Records(public["x"], public["y"])] if public else []), blanks, *own.values()]
    if any(part.x.dtype != np.uint8 for part in parts):
        parts = [Records(part.batch(slice(None))[0].numpy(), part.y) for part in parts]
    ends = np.cumsum([len(part) for part in parts])[int(bool(public)) :]
    rows = dict(zip(["", *own], np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return DataSet(joined(parts), blanks, facts.outputs), rows
