"""Settings that have a default, and that only some scenarios read.

They get a warning and not a refusal, since a sweep may vary what decides it, and its runs store them.
"""

import functools
import logging
from collections.abc import Collection

from learning.section import Section

NEEDS: dict[str, dict[str, tuple[str, ...]]] = {
    "data.alpha": {"data.partition": ("dirichlet", "location")},
    "data.zone": {"data.partition": ("location",)},
    "data.route": {"data.partition": ("location",)},
    "data.shards_per_vehicle": {"data.partition": ("shards",)},
    "training.staleness": {"training.aggregation": ("async",), "training.buffer": ()},
    "training.keep": {"training.algorithm": ("rank-vote",)},
    "training.rank_bits": {"training.algorithm": ("rank-vote",)},
    "defence.trim": {"defence.kind": ("trimmed-mean", "multi-krum")},
    "mobility.blocks": {"mobility.kind": ("grid",)},
    "mobility.block_length": {"mobility.kind": ("grid",)},
    "mobility.length": {"mobility.kind": ("highway",)},
    "mobility.lanes": {"mobility.kind": ("highway",)},
    "mobility.speed": {"mobility.kind": ("grid", "highway")},
    "outages.length": {"outages.rsu_every": (), "outages.backhaul_every": ()},
}
"""Each is read if any of these settings has one of these values or, with none listed, any value."""

log = logging.getLogger("roadfed")


def warn_of_unread(scenario: Section, written: Collection[str], overridden: Collection[str]) -> None:
    """An override that turns a file's setting off is no slip, so that one is passed over."""
    for key, needs in NEEDS.items():
        if key in overridden or (key in written and not any(other in overridden for other in needs)):
            section, name = key.split(".")
            default = type(getattr(scenario, section)).model_fields[name].default
            if _value(scenario, key) != default and not any(
                _may_read(scenario, *need) for need in needs.items()
            ):
                log.warning("%s has no effect here. It is only read with %s.", key, _listed(needs))


def _value(scenario: Section, key: str) -> object:
    return functools.reduce(getattr, key.split("."), scenario)


def _may_read(scenario: Section, key: str, values: tuple[str, ...]) -> bool:
    if (value := _value(scenario, key)) is None:
        # Unset, a moving fleet may come to be asynchronous, and a parked one never does.
        return key == "training.aggregation" and _value(scenario, "mobility.kind") != "parked"
    # Users' own code may read any setting.
    return not values or value in values or ":" in str(value)


def _listed(needs: dict[str, tuple[str, ...]]) -> str:
    return " or ".join(
        f"{key} = " + " or ".join(f'"{value}"' for value in values) if values else key
        for key, values in needs.items()
    )
