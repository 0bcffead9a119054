"""`roadfed calibrate`: a profile of this board and its link, for virtual runs."""

import asyncio
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker import topics
from broker.contract import Seconds
from broker.endpoint import Endpoint
from broker.errors import BrokerError
from broker.mqtt import quietly
from learning.errors import InputError
from roadfed.field.sounding import measure_link
from roadfed.field.stopwatch import measure_device
from scenarios.schema import Scenario
from vehicle_obu.calibrated import Calibration, Link

PROBE: Seconds = 1.5
TOPIC = topics.topic("calibrate", topics.BACKHAUL, topics.CLOUD, topics.CLOUD)
SHARING = {"link": "all connections", "rsu": "each RSU's vehicles", "connection": "each connection"}


def calibrate(
    scenario: Scenario, endpoint: Endpoint | None, topic: str | None = None, *, probe_seconds: Seconds = PROBE
) -> Calibration:
    """Time the scenario's training here, and measure the link to `endpoint` if there is one.

    This client must be allowed to write and read `topic`, whatever is added to its second level.
    """
    device = measure_device(scenario, probe_seconds)
    if endpoint is None:
        return Calibration(device=device)
    # On a thread of its own, so that the caller may be in an event loop.
    with ThreadPoolExecutor(1) as thread:
        link = thread.submit(asyncio.run, quietly(_link(endpoint, topic or TOPIC, probe_seconds))).result()
    return Calibration(device=device, link=link)


async def _link(endpoint: Endpoint, topic: str, seconds: Seconds) -> Link:
    try:
        return await measure_link(endpoint, topic, seconds)
    except BrokerError as error:
        raise InputError(str(error)) from error


def describe(calibration: Calibration, file: Path) -> str:
    device, link = calibration.device, calibration.link
    lines = [
        f"Device  {device.gflops_per_second:.4g} GFLOP/s, {device.seconds_per_step * 1e3:.3g} ms a step and "
        f"{device.seconds_per_epoch * 1e3:.3g} ms an epoch ({device.measured_with})"
    ]
    settings = [f"fleet.profile={file}"]
    if link:
        lines.append(
            f"Link    {link.down_mbps:g} Mbit/s down and {link.up_mbps:g} up "
            f"for {SHARING[link.capacity_per]}, {link.duplex} duplex; {link.latency * 1e3:.3g} ms one way"
        )
        settings += "radio.kind=measured", f"radio.path={file}"
    lines.append("Use it  " + " ".join(f"--set {shlex.quote(setting)}" for setting in settings))
    if link:
        lines.append("        To predict `run --live --broker URL` from here, add --set radio.behind=all")
    return "\n".join(lines)
