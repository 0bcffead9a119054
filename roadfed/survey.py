"""A run of the world alone. It needs no data, no model and no nodes: the contacts are known beforehand."""

import time

import numpy as np

from learning.errors import InputError
from roadfed import road, tables
from roadfed.folder import RunFolder
from roadfed.reports.mapping import MAP_FILE, MapMaker
from roadfed.reports.single import run_page
from roadfed.result import Result, summary_of
from scenarios.journal import Journal
from scenarios.schema import Scenario
from scenarios.world import build_world, resolved


def survey(scenario: Scenario, folder: RunFolder | None, live: bool) -> Result:
    if live:
        raise InputError('With training.algorithm = "none" nothing is sent, so there is nothing to run live.')
    if folder and folder.resumes:
        raise InputError(f'{folder.path} has a run that trains, and training.algorithm is "none".')
    nothing = Journal()
    world = build_world(scenario)
    scenario, duration = resolved(scenario, world), world.tracks.duration
    if folder:
        folder.claim(scenario)
    summary = summary_of(
        mode="virtual",
        ending="world-ended",
        message=f"Ran the world alone for {duration:g} s.",
        **dict.fromkeys(("rounds", "bytes_up", "bytes_down", "updates_accepted", "updates_lost"), 0),
        updates_lost_by_fate={},
        messages_refused={},
        resumed_after=[],
        simulated_seconds=duration,
        vehicles_seen=int(np.count_nonzero(np.bincount(world.contacts.vehicle))),
        handovers=int(world.contacts.handovers.sum()),
        **road.figures(world),
    )
    result = Result(
        scenario,
        summary,
        folder.path if folder else None,
        tables.rounds(nothing),
        tables.whole(tables.updates([])),
        tables.whole(tables.transfers(nothing)),
        road.contacts(world, duration),
        road.outages(world, duration),
    )
    summary["wall_seconds"] = time.time() - nothing.began
    if folder:
        folder.complete(result, {MAP_FILE: MapMaker(world).file(result.transfers, duration)}, run_page)
    return result
