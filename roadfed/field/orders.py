"""From a cast to each machine's order."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from broker.parcel import pack_arrays
from broker.topics import name_of
from learning import plugins
from learning.errors import InputError
from learning.given import Given
from learning.privacy.inputs import InputNoise
from roadfed.field import control
from roadfed.field.control import Order, Records
from roadfed.field.preparing import CODE, SECTIONS, checksum
from scenarios.cast import Cast
from scenarios.changes import whose

CLOUDS_OWN = {
    "model": {"weights"},
    "training": {"target_accuracy", "target_mae", "metric"},
    "privacy": {"policy", "ledger"},
}


def orders(
    cast: Cast, run: str, first_life: str, machines: Mapping[str, Sequence[str]], speed: float, own_data: bool
) -> dict[str, bytes]:
    """`machines` has the nodes of each that take part."""
    learner, data, radio = cast.learner, cast.learner.data, cast.world.radio
    settings, code = _settings(cast)
    hosts = {node: machine for machine, nodes in machines.items() for node in nodes}
    changes: dict[str, list[Any]] = {machine: [] for machine in machines}
    for due, change in cast.timetable.changes():
        if machine := hosts.get(whose(change)):
            changes[machine].append((due, change))
    public = learner.privacy.setting.public if isinstance(learner.privacy, InputNoise) else None
    facts = data.input_shape, data.outputs, data.train.has_classes, checksum(data)
    packed = {}
    for machine, nodes in machines.items():
        own = {name_of(node) for node in set(nodes).intersection(cast.holders)}
        # Attackers forge from each other's records.
        needed = own | learner.adversary.vehicles if own & learner.adversary.vehicles else own
        rows = {"": learner.held_back, **{holder: learner.shards[holder] for holder in sorted(needed)}}
        records = Records(
            *facts,
            pack_arrays({holder: np.asarray(shard, np.int32) for holder, shard in rows.items()}),
            pack_arrays({"x": public.x, "y": public.y} if public is not None else {}),
        )
        order = Order(
            run,
            first_life,
            control.build(),
            settings,
            code,
            records,
            tuple(learner.shards),
            () if cast.serves else tuple(cast.world.sites.names),
            tuple(nodes),
            tuple(changes[machine]),
            {node: cast.questions(node) for node in nodes if cast.serves and node not in cast.holders},
            cast.chunks,
            cast.in_tranches,
            own_data,
            speed,
            radio.range,
            radio.nearer,
        )
        packed[machine] = control.encode(order)
        if len(packed[machine]) > control.MAX_ORDER_BYTES:
            raise InputError(
                f"The order for {machine} takes {len(packed[machine])} bytes; the limit is "
                f"{control.MAX_ORDER_BYTES}. Lower mobility.duration or data.public."
            )
    return packed


def _settings(cast: Cast) -> tuple[dict[str, Any], dict[str, str]]:
    scenario = cast.resolved()
    settings = scenario.model_dump(include={"seed", *SECTIONS}, exclude=CLOUDS_OWN, exclude_none=True)
    settings["rsus"], code = {"capacity": scenario.rsus.capacity}, dict[str, str]()
    settings["data"]["source"] = Path(scenario.data.source).name
    for section, key in (*CODE, ("data", "source")):
        if isinstance(getattr(getattr(scenario, section), key), Given):
            raise InputError(
                f"{section}.{key} is a Python object, and only files can be deployed. Name a file."
            )
    for section, key in CODE:
        file, _, name = settings[section].get(key, "").rpartition(":")
        if file:
            for own in (path := Path(file), *plugins.neighbours(path.parent).values()):
                known, digest = own.relative_to(path.parent).as_posix(), control.digest([own])
                if code.setdefault(known, digest) != digest:
                    raise InputError(
                        f"Two files are called {known}, and a machine has one folder. Rename one."
                    )
            settings[section][key] = f"{path.name}:{name}"
    return settings, code
