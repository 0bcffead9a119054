"""A scenario made ready to run: its world, its learner and its nodes. Both runners start from here."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from broker.chunks import FIRST, LARGEST, Chunks, fitting
from broker.contract import Seconds
from broker.parcel import MAX_PARCEL_BYTES, Parcel, pack_arrays, packed_size
from cloud.claims import Claims
from cloud.course import Course
from cloud.inbox import Inbox
from cloud.jobs import as_sent
from cloud.node import Cloud
from cloud.quota import Quota
from cloud.service import ServiceCloud
from cloud.standing import Standing
from learning import plugins
from learning.arrays import Array
from learning.data import data_for
from learning.defences.choice import defence_kind
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.learner import Learner
from learning.partition import partition_of
from learning.records import DataSet
from learning.streams import stream
from scenarios.casting import Casting
from scenarios.mobility import routes
from scenarios.schema import Scenario
from scenarios.steering import steering_for
from scenarios.traffic import Timetable
from scenarios.troupe import Questions, Troupe
from scenarios.world import build_world, resolved
from vehicle_obu.jobs import training_seconds
from vehicle_obu.settings import profile_of

QUESTIONS = 16
"""How many test records a vehicle of the edge service asks about, in turn."""


class Cast(Troupe):
    """Building one checks all of a scenario's input."""

    def __init__(
        self,
        scenario: Scenario,
        live: bool = False,
        data: DataSet | None = None,
        casting: Casting | None = None,
    ) -> None:
        """`data` saves reading the scenario's data again."""
        if scenario.training.algorithm == "none":
            raise InputError('This needs a model to train, and training.algorithm is "none".')
        if live and scenario.faults.are_any:
            raise InputError("[faults] are for virtual time. A live run can have [outages].")
        data = data or data_for(scenario.data, scenario.seed, scenario.privacy.mechanism != "none")
        self.casting = casting = casting or Casting()
        self.scenario = scenario = casting.sized(_with_a_holder_for_each_group(scenario, data))
        self.live, self.serves = live, scenario.edge.mode == "train"
        training = scenario.training
        if self.serves and (
            training.is_async or training.edge_rounds > 1 or training.compression not in (None, "none")
        ):
            raise InputError(
                "Asynchrony, edge rounds and compression are for vehicles' updates, "
                "and in the edge service vehicles make none."
            )
        self.world = world = build_world(scenario, casting)
        self.holders = world.rsus if self.serves else world.vehicles
        self.absent = frozenset[str]()
        """A testbed's nodes that round 1 is not to wait for."""
        self.in_tranches = bool(scenario.privacy.policy or (self.serves and scenario.edge.history < 1))
        learner = Learner(
            scenario,
            data,
            world.sites.names if self.serves else world.tracks.names,
            [] if self.serves else world.sites.names,
            self._why_serial(),
            seeded=not live,
            in_tranches=self.in_tranches,
            on_a_real_radio=world.radio.is_real and not self.serves,
            moving=scenario.mobility.kind != "parked",
            routes=self._routes() if scenario.data.partition == "location" else None,
        )
        if self.serves and not isinstance(learner.algorithm, FedAvg):
            raise InputError('The edge service averages models: set training.algorithm = "fedavg".')
        with plugins.blamed_on(scenario.model.name, "packing the model"):
            super().__init__(scenario, learner, self._chunks(), self._questions)
            self.initial_state = Parcel.of(learner.initial_state)
            self.first_sent = as_sent(learner, self.initial_state)
            self.partial_bytes = packed_size(learner.blank_partial)
        if (size := max(self.initial_state.size, self.update_bytes, self.partial_bytes)) > MAX_PARCEL_BYTES:
            raise InputError(f"The model takes {size} bytes; the limit is {MAX_PARCEL_BYTES}.")
        devices = scenario.fleet.deal(len(self.holders), stream(scenario.seed, "profiles"))
        self.profiles = dict(zip(learner.shards, devices, strict=True))
        self._devices = {name: profile_of(name) for name in set(devices)}
        self.steering = steering_for(scenario, learner, self.initial_state)
        """As it is before round 1. The cloud gets a copy."""

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(self.world, glances=self.scenario.training.selection != "random" and not self.serves)

    def _chunks(self) -> Chunks:
        world, given = self.world, self.scenario.radio.chunk_bytes
        is_real = world.radio.measured or (self.live and (world.radio.is_instant or self.casting.vehicles))
        if is_real and not given:
            return Chunks(FIRST, FIRST, adapt=True)
        if world.radio.is_instant and not (given or math.isfinite(world.backhaul.rate)):
            return Chunks(LARGEST, LARGEST)
        road = given or fitting(min(world.typical_rates) / self.scenario.rsus.capacity)
        return Chunks(road, fitting(world.backhaul.rate))

    def _routes(self) -> Array:
        world = self.world
        if self.serves:
            return world.sites.xy[:, None]
        return routes(world.tracks, self.scenario.data.route)

    def _why_serial(self) -> str | None:
        if self.scenario.privacy.mechanism in ("gaussian", "laplace"):
            return "each holder clips its own records' gradients"
        if self.serves or self.live:
            return f"each {'RSU' if self.serves else 'live vehicle'} trains for itself"
        if self.scenario.training.step:
            return "training.step is the user's own"
        return 'training.engine is "serial"' if self.scenario.training.engine == "serial" else None

    def cloud(self, standing: Standing | None = None, now: Seconds = 0.0) -> Cloud:
        """At the start of the run, or else after a crash, from what it kept."""
        scenario, world, contacts, learner = self.scenario, self.world, self.world.contacts, self.learner
        departures, at_start = np.zeros(len(world.vehicles)), contacts.start == 0
        np.maximum.at(departures, contacts.vehicle[at_start], contacts.end[at_start])
        departures[[name in self.casting.self_locating for name in world.tracks.names]] = np.inf
        departures[[vehicle in self.absent for vehicle in world.vehicles]] = 0
        expected = (world.next_failures(0.0) > 0) & [rsu not in self.absent for rsu in world.rsus]
        parts: dict[str, Any] = {
            "courier": self.courier(now),
            "expected": self.expected,
            "course": Course(learner.training, len(self.holders)),
            "roster": frozenset(world.rsus),
            "rsus_at_start": int(expected.sum()),
            "departures": () if self.serves else tuple(sorted(departures[departures > 0].tolist())),
            "world_ends": world.tracks.duration,
            "inbox": Inbox(self.partial_bytes, packed_size(learner.blank_evidence)),
            "steering": self.steering.copy(),
            "rng": stream(scenario.seed, "places"),
            "state": self.initial_state,
            "sent": self.first_sent,
            "claims": Claims(learner.training.grace),
        }
        if standing:
            parts |= vars(standing.copy())
            # It may have opened the next version, whose updates must not pass for those of a new one.
            parts["quota"] = Quota(parts.pop("version") + 1, 0, takes_all=False)
        rules = scenario.edge.model_dump(include={"interval", "new_records", "drop", "serve_after"})
        return ServiceCloud(**parts, **rules) if self.serves else Cloud(**parts)

    def _questions(self, address: str) -> Questions:
        rng, test = stream(self.scenario.seed, "questions", address), self.learner.data.test
        return tuple(
            (row, pack_arrays({"x": test.batch(slice(row, row + 1))[0].numpy()}))
            for row in rng.integers(len(test), size=QUESTIONS).tolist()
        )

    def training_seconds(self, holder: str, samples: int, epochs: int, batch_size: int) -> float:
        profile = self._devices[self.profiles[holder]]
        if self.scenario.privacy.mechanism == "laplace":
            batch_size = max(samples, 1)
        return training_seconds(profile, self.learner.trainer.anatomy.flops, samples, epochs, batch_size)

    def resolved(self) -> Scenario:
        """The scenario with the values that unset keys came to have."""
        scenario, learner = resolved(self.scenario, self.world), self.learner
        found: dict[str, dict[str, object]] = {
            "data": {
                "validation": len(learner.validation),
                "partition": partition_of(learner.data, scenario.data),
            },
            "defence": {"kind": defence_kind(learner.algorithm, scenario.defence)},
            "radio": {} if self.chunks.adapt else {"chunk_bytes": self.chunks.road},
            "training": learner.training.model_dump(include={"compression", "aggregation"}),
        }
        # An agent's default rate follows its level.
        if not self.steering.agent:
            found["training"]["learning_rate"] = self.steering.rates[self.steering.level]
        if privacy := learner.privacy:
            found["privacy"] = {"participations": privacy.terms.releases, "records": privacy.setting.records}
        if self.casting.vehicles and scenario.mobility.path:
            found["fleet"] = {"vehicles": self.scenario.fleet.vehicles}  # A count would draw other tracks.
        return scenario.changed(**found)


def _with_a_holder_for_each_group(scenario: Scenario, data: DataSet) -> Scenario:
    """A time series with no groups is one sensor's."""
    is_series = data.moments is not None and not scenario.data.partition
    if not (is_series or (data.groups and partition_of(data, scenario.data) == "column")):
        return scenario
    count = len(data.groups.names) if data.groups else 1
    if scenario.edge.mode != "train":
        return scenario.changed(fleet={"vehicles": scenario.fleet.vehicles or count})
    return (
        scenario
        if scenario.rsus.positions
        else scenario.changed(rsus={"count": scenario.rsus.count or count})
    )
