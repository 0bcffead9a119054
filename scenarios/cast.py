"""A scenario made ready to run: its world, its learner and its nodes. Both runners start from here."""

import numpy as np

from broker.courier import Courier
from broker.node import CourierNode
from broker.parcel import MAX_PARCEL_BYTES, Parcel, packed_size
from broker.topics import CLOUD, name_of
from cloud.node import Cloud
from learning import plugins
from learning.defences.choice import defence_kind
from learning.errors import InputError
from learning.learner import Learner
from learning.streams import stream
from rsu_edge.admission import Admission
from rsu_edge.node import Rsu
from scenarios.schema import Scenario
from scenarios.tracks import FOREVER
from scenarios.world import build_world
from vehicle_obu.jobs import training_seconds
from vehicle_obu.node import Vehicle
from vehicle_obu.settings import PROFILES


class Cast:
    """Building one checks all of a scenario's input."""

    def __init__(self, scenario: Scenario, live: bool = False) -> None:
        self.scenario, self.live = scenario, live
        self.world = build_world(scenario)
        why_serial = 'training.engine is "serial"' if scenario.training.engine == "serial" else None
        why_serial = "each live vehicle trains for itself" if live else why_serial
        self.learner = learner = Learner(
            scenario, self.world.tracks.names, self.world.sites.names, why_serial
        )
        self.learning_rate = scenario.training.learning_rate or learner.algorithm.learning_rate
        with plugins.blamed_on(scenario.model.name, "packing the model"):
            self.initial_state = Parcel.of(learner.initial_state)
            self.update_bytes = packed_size(learner.blank_update)
            self.partial_bytes = packed_size(learner.blank_partial)
        if (size := max(self.initial_state.size, self.update_bytes, self.partial_bytes)) > MAX_PARCEL_BYTES:
            raise InputError(f"The model takes {size} bytes; the limit is {MAX_PARCEL_BYTES}.")
        self.chunk_bytes = scenario.radio.chunk_bytes or self.world.radio.chunk_bytes(scenario.rsus.capacity)

    def infrastructure(self) -> dict[str, CourierNode]:
        """A new cloud and new RSUs, by address."""
        scenario, world, contacts = self.scenario, self.world, self.world.contacts
        departures, at_start = np.zeros(len(world.vehicles)), contacts.start == 0
        np.maximum.at(departures, contacts.vehicle[at_start], contacts.end[at_start])
        nodes: dict[str, CourierNode] = {
            CLOUD: Cloud(
                Courier(self.chunk_bytes),
                scenario.training,
                roster=frozenset(world.rsus),
                fleet=len(world.vehicles),
                departures=tuple(sorted(departures[departures > 0].tolist())),
                world_ends=world.tracks.duration,
                most_samples=max(map(len, self.learner.trainer.shards.values())),
                partial_bytes=self.partial_bytes,
                evidence_bytes=packed_size(self.learner.blank_evidence),
                learning_rate=self.learning_rate,
                rng=stream(scenario.seed, "places"),
                state=self.initial_state,
            )
        }
        for rsu in world.rsus:
            admission = Admission(scenario.rsus.capacity, stream(scenario.seed, "invitations", rsu))
            nodes[rsu] = Rsu(Courier(self.chunk_bytes), rsu, self.update_bytes, admission)
        return nodes

    def vehicle(self, address: str) -> Vehicle:
        samples = len(self.learner.trainer.shards[name_of(address)])
        return Vehicle(Courier(self.chunk_bytes, roaming=True), address, samples)

    def training_seconds(self, samples: int, epochs: int, batch_size: int) -> float:
        profile = PROFILES[self.scenario.fleet.profile]
        return training_seconds(profile, self.learner.trainer.anatomy.flops, samples, epochs, batch_size)

    def resolved(self) -> Scenario:
        """The scenario with the values that unset keys came to have."""
        scenario, duration = self.scenario, self.world.tracks.duration
        found: dict[str, dict[str, object]] = {
            "data": {"validation": len(self.learner.validation)},
            "training": {"learning_rate": self.learning_rate},
            "defence": {"kind": defence_kind(self.learner.algorithm, scenario.defence)},
            "radio": {"chunk_bytes": self.chunk_bytes},
            "rsus": {} if scenario.rsus.positions else {"count": len(self.world.rsus)},
        }
        # A script is asked for a fleet and a duration, and may return others.
        if ":" not in scenario.mobility.kind:
            found["fleet"] = {"vehicles": len(self.world.vehicles)}
            found["mobility"] = {"duration": duration} if duration < FOREVER else {}
        return scenario.model_copy(
            update={name: getattr(scenario, name).model_copy(update=values) for name, values in found.items()}
        )
