"""What the road amounts to, with or without learning: coverage, contacts and handovers."""

from typing import Any

import numpy as np
import pandas as pd

from broker.contract import Seconds
from scenarios.tracks import FOREVER
from scenarios.world import World


def figures(world: World, until: Seconds = FOREVER) -> dict[str, Any]:
    """Coverage up to that time, and the whole length of the contacts that have begun by then."""
    tracks, contacts = world.tracks, world.contacts
    driven = float(np.clip(until - tracks.time[tracks.legs], 0, tracks.leg_seconds).sum())
    lengths = (contacts.end - contacts.start)[contacts.start < until]
    contact = float(np.median(lengths)) if len(lengths) else FOREVER
    return {
        "coverage": min(contacts.until(until).vehicle_seconds / driven, 1.0) if driven else None,
        "median_contact_seconds": contact if contact < FOREVER else None,
    }


def contacts(world: World, until: Seconds) -> pd.DataFrame:
    own = world.contacts.until(until)
    is_running = own.end >= min(until, world.tracks.duration)
    ending = np.where(is_running, 2, own.breaks.view(np.int8)).astype(np.int8)
    return pd.DataFrame(
        {
            "vehicle": pd.Categorical.from_codes(own.vehicle, pd.Index(world.tracks.names)),
            "rsu": pd.Categorical.from_codes(own.rsu, pd.Index(world.sites.names)),
            "start": own.start.round(3),
            "end": own.end.round(3),
            "ending": pd.Categorical.from_codes(ending, pd.Index(["handover", "lost", "running"])),
        },
        copy=False,
    )


def outages(world: World, until: Seconds) -> pd.DataFrame:
    rows = [
        (world.sites.names[rsu], what, start, min(end, until))
        for what, own in (("rsu", world.outages), ("backhaul", world.backhaul.outages))
        for rsu, start, end in zip(own.rsu.tolist(), own.start.tolist(), own.end.tolist(), strict=True)
        if start < until
    ]
    return pd.DataFrame(rows, columns=["rsu", "what", "start", "end"])
