"""`roadfed check`: what a scenario amounts to, before any training."""

import math
from typing import Any

import numpy as np

from learning.cores import single_threaded_torch
from roadfed import road
from scenarios.cast import Cast
from scenarios.radios.overhead import wire_bytes
from scenarios.radios.radio import BYTES_PER_MEGABIT
from scenarios.schema import Scenario
from scenarios.tracks import FOREVER
from scenarios.world import World, build_world


def check(scenario: Scenario) -> dict[str, Any]:
    """The scenario's figures. Raises `InputError` for anything that would stop a run from starting."""
    if scenario.training.algorithm == "none":
        return _of_the_road(build_world(scenario)) | {"train_samples": None, "test_samples": None}
    with single_threaded_torch():
        cast = Cast(scenario)
    learner = cast.learner
    terms = learner.privacy.terms if learner.privacy else None
    samples = int(np.median(list(map(learner.samples, learner.shards))))
    return {
        **_of_the_road(cast.world),
        "train_samples": len(learner.data.train),
        "validation_samples": len(learner.validation),
        "test_samples": len(learner.data.test),
        "samples_per_vehicle": samples,
        "parameters": learner.trainer.anatomy.parameters,
        "update_bytes": cast.update_bytes,
        "compression": learner.training.compression,
        "aggregation": learner.training.aggregation,
        **_of_an_update(cast, samples),
        "holders": "rsus" if cast.serves else "vehicles",
        "epsilon": terms.epsilon if terms else None,
        "participations": terms.releases if terms else None,
        "learning_rate": cast.steering.rates[cast.steering.level],
        "engine": learner.trainer.engine,
        "engine_note": learner.trainer.why_serial,
    }


def _of_the_road(world: World) -> dict[str, Any]:
    down, up = (rate / BYTES_PER_MEGABIT if math.isfinite(rate) else None for rate in world.typical_rates)
    return {
        "vehicles": len(world.vehicles),
        "duration_seconds": world.tracks.duration if world.tracks.duration < FOREVER else None,
        "rsus": len(world.rsus),
        "mean_speed": world.tracks.mean_speed,
        **road.figures(world),
        "range": world.radio.range if math.isfinite(world.radio.range) else None,
        "down_mbps": down,
        "up_mbps": up,
    }


def _of_an_update(cast: Cast, samples: int) -> dict[str, Any]:
    """For the slowest kind of device, at the median rate, with a round's vehicles spread over the RSUs."""
    world, training, radio = cast.world, cast.scenario.training, cast.world.radio
    one_of_each = {profile: holder for holder, profile in cast.profiles.items()}.values()
    computing = max(
        cast.training_seconds(one, samples, training.epochs, training.batch_size) for one in one_of_each
    )
    sizes = [
        wire_bytes("", size) if radio.is_real else size for size in (cast.first_sent.size, cast.update_bytes)
    ]
    airtime = sum(size / rate for size, rate in zip(sizes, world.typical_rates, strict=True))
    # An offer and its answer each way, the last of each parcel, and a PUBACK for each chunk that goes up.
    waiting = radio.latency * (6 + 2 * (cast.update_bytes // cast.chunks.road))
    in_reach = world.contacts.vehicle_seconds / world.tracks.duration
    taking_part = min(training.vehicles_per_round or in_reach, in_reach)
    per_rsu = max(math.ceil(round(taking_part / len(world.rsus), 6)), 1)
    sharing = min(per_rsu, cast.scenario.rsus.capacity)
    needed, lengths = computing + waiting + sharing * airtime, world.contacts.end - world.contacts.start
    backhaul = (cast.first_sent.size + cast.partial_bytes) / world.backhaul.rate
    whole_round = needed * math.ceil(per_rsu / sharing) * training.edge_rounds + backhaul
    fitting = radio.handover + needed <= lengths
    return {
        "training_seconds": computing,
        "vehicles_sharing": sharing,
        "update_seconds": needed,
        "contacts_long_enough": float(fitting.mean()),
        "update_fits_contact": bool(fitting.mean() >= 0.5),
        "update_fits_deadline": needed + cast.first_sent.size / world.backhaul.rate <= training.deadline,
        "round_seconds": whole_round,
        "round_fits_deadline": whole_round <= training.deadline,
    }


def describe(figures: dict[str, Any]) -> str:
    f = figures
    duration = f" for {f['duration_seconds']:g} s" if f["duration_seconds"] else ""
    lines = [
        f"Fleet     {f['vehicles']} vehicles{duration}, at a mean speed of {f['mean_speed']:.1f} m/s",
        f"Coverage  {f['rsus']} RSUs cover {coverage(f)}",
    ]
    if f["down_mbps"]:
        reach = f"a range of {f['range']:g} m, and " if f["range"] else ""
        lines.append(
            f"Radio     {reach}median rates of {f['down_mbps']:.3g} Mbit/s down and {f['up_mbps']:.3g} up"
        )
    if f["train_samples"] is None:
        return "\n".join(lines)
    holder = "an RSU" if f["holders"] == "rsus" else "a vehicle"
    engine = f"one vehicle at a time ({f['engine_note']})" if f["engine"] == "serial" else "in cohorts"
    packed = "" if f["compression"] == "none" else f" ({f['compression']})"
    lines += [
        f"Data      {f['train_samples']} training records ({f['validation_samples']} kept for validation, "
        f"about {f['samples_per_vehicle']} {holder}) and {f['test_samples']} test records",
        f"Model     {f['parameters']} parameters, {f['update_bytes']} bytes an update{packed}; "
        f"trains {engine}",
    ]
    if f["holders"] == "rsus":
        lines.append(f"Lesson    {f['training_seconds']:.1f} s at the median RSU")
    else:
        lines += [
            f"Update    {f['update_seconds']:.1f} s to download, train and upload, "
            f"with {f['vehicles_sharing']} on the channel. {_verdict(f)}",
            f"Rounds    {'a' * (f['aggregation'] == 'async')}synchronous",
        ]
    if f["epsilon"]:
        lines.append(
            f"Privacy   epsilon {f['epsilon']:g} a record, in {f['participations']} releases a holder; "
            f"learning rate {f['learning_rate']:.3g}"
        )
    return "\n".join(lines)


def coverage(figures: dict[str, Any]) -> str:
    contact = figures["median_contact_seconds"]
    lasting = f"the median contact lasts {contact:.1f} s" if contact else "contacts never end"
    return f"{figures['coverage']:.1%} of vehicle time; {lasting}"


def _verdict(f: dict[str, Any]) -> str:
    if not f["update_fits_deadline"]:
        return "It does not fit the deadline: raise training.deadline, or use a faster radio or device."
    if not f["round_fits_deadline"]:
        return (
            f"With the queue at each RSU a round needs {f['round_seconds']:.0f} s, so the deadline cuts it."
        )
    share = f"{f['contacts_long_enough']:.0%} of contacts are long enough"
    if not f["update_fits_contact"]:
        return (
            f"It does not fit a typical contact ({share}): expect handovers in mid-update, and lost updates."
        )
    return f"It fits a typical contact ({share}) and the deadline."
