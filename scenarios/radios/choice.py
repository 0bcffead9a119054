"""From a scenario's `[radio]` to a radio."""

import math
from dataclasses import replace
from pathlib import Path

from learning import plugins
from learning.errors import InputError
from learning.streams import stream
from rsu_edge.settings import MAX_RSUS
from scenarios.radios import pathloss
from scenarios.radios.radio import BYTES_PER_MEGABIT, ByDistance, Radio, Replay
from scenarios.radios.signal import FARTHEST, Signal
from scenarios.radios.technologies import TECHNOLOGIES
from scenarios.schema import Scenario
from scenarios.settings import RadioSettings
from scenarios.throughput import read_throughput
from vehicle_obu.calibrated import read_link

DISC_RANGE, DISC_MBPS = 150.0, 6.0
HYSTERESIS = 3.0


def build_radio(scenario: Scenario, vehicles: int) -> Radio:
    settings = scenario.radio
    radio = _of_kind(scenario, vehicles)
    given = settings.model_dump(include={"loss", "latency", "handover", "hysteresis"}, exclude_none=True)
    if settings.rate_mbps:
        given["top_rate"] = settings.rate_mbps * BYTES_PER_MEGABIT
    if settings.range:
        given["range"] = settings.range if settings.kind == "disc" else min(settings.range, radio.range)
    return replace(radio, **given)


def _of_kind(scenario: Scenario, vehicles: int) -> Radio:
    settings = scenario.radio
    if settings.kind == "ideal":
        return Radio(math.inf)
    if settings.kind == "disc":
        return Radio(DISC_RANGE, top_rate=DISC_MBPS * BYTES_PER_MEGABIT)
    if settings.kind == "measured":
        return _measured(scenario)
    if settings.kind == "trace":
        lte = TECHNOLOGIES["lte"]
        replay = _replay(settings, vehicles)
        return Radio(math.inf, replay, latency=lte.latency, handover=lte.handover, duplex=True, is_real=True)
    if technology := TECHNOLOGIES.get(settings.kind):
        is_open = (settings.surroundings or scenario.mobility.kind) == "highway"
        surroundings = (
            pathloss.MICROCELL if technology.is_cellular else pathloss.HIGHWAY if is_open else pathloss.URBAN
        )
        signal = Signal(technology, surroundings, MAX_RSUS, stream(scenario.seed, "shadows"))
        return Radio(
            signal.range,
            signal,
            latency=technology.latency,
            handover=technology.handover,
            hysteresis=HYSTERESIS,
            slope=signal.slope,
            duplex=technology.is_cellular,
            is_real=True,
        )
    rate_mbps, rates = plugins.find(settings.kind, {}), list[float]()
    with plugins.blamed_on(settings.kind, "finding the rate"):
        # Asked at the middle of each metre, so that a path-loss formula never meets log(0).
        while len(rates) < FARTHEST and (rate := float(rate_mbps(len(rates) + 0.5))) > 0:
            rates.append(rate * BYTES_PER_MEGABIT)
    if not rates:
        raise InputError(f"{settings.kind} gives no rate even next to an RSU.")
    return Radio(len(rates), ByDistance(tuple(rates)))


def _measured(scenario: Scenario) -> Radio:
    link, carries_all = read_link(Path(str(scenario.radio.path))), scenario.radio.behind == "all"
    if carries_all and (given := scenario.backhaul.model_dump(exclude_none=True)):
        raise InputError(
            f'With radio.behind = "all" the measured link is the backhaul too. Unset backhaul.{min(given)}.'
        )
    return Radio(
        math.inf,
        latency=link.latency,
        # TCP's handshake and MQTT's take a round trip each.
        handover=4 * link.latency,
        duplex=link.duplex == "full",
        measured=link,
        carries_all=carries_all,
    )


def _replay(settings: RadioSettings, vehicles: int) -> Replay:
    upload = Path(settings.upload_path) if settings.upload_path else None
    recording = read_throughput(
        Path(str(settings.path)), upload, settings.columns, settings.units, settings.dates
    )
    return Replay(recording, vehicles)
