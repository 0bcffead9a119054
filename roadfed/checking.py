"""`roadfed check`: what a scenario amounts to, before any training."""

import math
from typing import Any

import numpy as np

from learning.cores import single_threaded_torch
from scenarios.cast import Cast
from scenarios.schema import Scenario
from scenarios.tracks import FOREVER


def check(scenario: Scenario) -> dict[str, Any]:
    """The scenario's figures. Raises `InputError` for anything that would stop a run from starting."""
    with single_threaded_torch():
        cast = Cast(scenario)
    world, learner, training = cast.world, cast.learner, scenario.training
    terms = learner.privacy.terms if learner.privacy else None
    tracks, contacts = world.tracks, world.contacts
    samples = int(np.median(list(map(learner.samples, learner.shards))))
    computing = cast.training_seconds(samples, training.epochs, training.batch_size)
    airtime = (cast.initial_state.size + cast.update_bytes) / world.radio.typical_rate
    # How many share an RSU's channel if a round's vehicles are spread evenly over the RSUs.
    covered = contacts.vehicle_seconds
    in_reach = covered / tracks.duration
    taking_part = min(training.vehicles_per_round or in_reach, in_reach)
    per_rsu = max(math.ceil(round(taking_part / len(world.rsus), 6)), 1)
    sharing = min(per_rsu, scenario.rsus.capacity)
    contact, needed = float(np.median(contacts.end - contacts.start)), computing + sharing * airtime
    whole_round = needed * math.ceil(per_rsu / sharing)
    return {
        "vehicles": len(world.vehicles),
        "duration_seconds": tracks.duration if tracks.duration < FOREVER else None,
        "rsus": len(world.rsus),
        "coverage": min(covered / float(tracks.leg_seconds.sum()), 1.0),
        "mean_speed": tracks.mean_speed,
        "train_samples": len(learner.data.train),
        "validation_samples": len(learner.validation),
        "test_samples": len(learner.data.test),
        "samples_per_vehicle": samples,
        "parameters": learner.trainer.anatomy.parameters,
        "update_bytes": cast.update_bytes,
        "median_contact_seconds": contact if contact < FOREVER else None,
        "training_seconds": computing,
        "vehicles_sharing": sharing,
        "update_seconds": needed,
        "update_fits_contact": needed <= contact,
        "update_fits_deadline": needed <= training.deadline,
        "round_seconds": whole_round,
        "round_fits_deadline": whole_round <= training.deadline,
        "holders": "rsus" if cast.serves else "vehicles",
        "epsilon": terms.epsilon if terms else None,
        "participations": terms.releases if terms else None,
        "learning_rate": cast.steering.rates[cast.steering.level],
        "engine": learner.trainer.engine,
        "engine_note": learner.trainer.why_serial,
    }


def describe(figures: dict[str, Any]) -> str:
    f = figures
    duration = f" for {f['duration_seconds']:g} s" if f["duration_seconds"] else ""
    contact = (
        f"the median contact lasts {f['median_contact_seconds']:.1f} s"
        if f["median_contact_seconds"]
        else "contacts never end"
    )
    engine = f"one vehicle at a time ({f['engine_note']})" if f["engine"] == "serial" else "in cohorts"
    if not f["update_fits_deadline"]:
        verdict = "It does not fit the deadline: raise training.deadline, or use a faster radio or device."
    elif not f["round_fits_deadline"]:
        verdict = (
            f"With the queue at each RSU a round needs {f['round_seconds']:.0f} s, so the deadline cuts it."
        )
    elif not f["update_fits_contact"]:
        verdict = "It does not fit a typical contact: expect handovers in mid-update, and lost updates."
    else:
        verdict = "It fits a typical contact and the deadline."
    update = (
        f"\nUpdate    {f['update_seconds']:.1f} s to download, train and upload, "
        f"with {f['vehicles_sharing']} on the channel. {verdict}"
    )
    holder, privacy = "a vehicle", ""
    if f["holders"] == "rsus":
        holder, update = "an RSU", f"\nLesson    {f['training_seconds']:.1f} s at the median RSU"
    if f["epsilon"]:
        privacy = (
            f"\nPrivacy   epsilon {f['epsilon']:g} a record, in {f['participations']} releases a holder; "
            f"learning rate {f['learning_rate']:.3g}"
        )
    return (
        f"Fleet     {f['vehicles']} vehicles{duration}, at a mean speed of {f['mean_speed']:.1f} m/s\n"
        f"Coverage  {f['rsus']} RSUs cover {f['coverage']:.1%} of vehicle time; {contact}\n"
        f"Data      {f['train_samples']} training records ({f['validation_samples']} kept for validation, "
        f"about {f['samples_per_vehicle']} {holder}) and {f['test_samples']} test records\n"
        f"Model     {f['parameters']} parameters, {f['update_bytes']} bytes an update; trains {engine}"
        f"{update}{privacy}"
    )
