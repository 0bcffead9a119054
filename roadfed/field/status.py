"""`roadfed testbed status`: a roll call."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Any

from broker.mqtt import quietly
from roadfed.field import control
from roadfed.field.control import Report
from roadfed.field.testbed import Line, Testbed

PATIENCE = 4.0
WRONG_CLOCK = 60.0


def status(path: Path) -> dict[str, Any]:
    testbed = Testbed(path)
    rows, troubles = asyncio.run(quietly(_call(testbed)))
    machines = {
        name: {"vehicles": list(own.vehicles), "rsus": list(own.rsus), "broker": own.broker is not None}
        | {"valid_until": f"{own.valid_until:%Y-%m-%d}"}
        | rows.get(name, {"state": "silent"})
        for name, own in testbed.machines.items()
    }
    return {"build": control.build(), "machines": machines, "troubles": troubles}


async def _call(testbed: Testbed) -> tuple[dict[str, dict[str, Any]], list[str]]:
    rows, everyone = dict[str, dict[str, Any]](), asyncio.Event()

    def hear(machine: str, report: Report) -> None:
        if not report.run:
            trip = time.monotonic() - report.echo
            rows[machine] = {
                "state": "running" if report.state == "busy" else "waiting",
                "build": report.build,
            }
            rows[machine] |= {
                "device": report.device,
                "round_trip": trip,
                "clock_ahead": report.clock - time.time() + trip / 2,
            }
        if len(rows) == len(testbed.machines):
            everyone.set()

    def ask() -> None:
        line.pulse(control.Pulse("", time.monotonic(), None, False, {}))

    line = Line(testbed, hear, ask)
    async with line.open():
        for _ in range(round(PATIENCE / control.PULSE)):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(everyone.wait(), control.PULSE)
                break
            ask()
    other = {name: {"state": "another version"} for name in line.unreadable}
    return other | rows, list(line.troubles.values())


def is_well(figures: dict[str, Any]) -> bool:
    return all(own.get("build") == figures["build"] for own in figures["machines"].values())


def describe(figures: dict[str, Any]) -> str:
    lines, width = [], max(map(len, figures["machines"]))
    for name, own in figures["machines"].items():
        parts = ["broker"] * own["broker"] + [
            f"{noun} {', '.join(names)}" if len(names) < 4 else f"{len(names)} {noun}s"
            for noun, names in (("RSU", own["rsus"]), ("vehicle", own["vehicles"]))
            if names
        ]
        if "build" in own:
            parts += [own["device"], f"{1000 * own['round_trip']:.0f} ms"]
            parts += [f"HAS ROADFED {own['build']}: deploy again"] * (own["build"] != figures["build"])
            parts += [f"ITS CLOCK IS OFF BY {own['clock_ahead']:+.0f} s"] * (
                abs(own["clock_ahead"]) > WRONG_CLOCK
            )
        lines.append(f"{name:{width}}  {own['state']:8} {'; '.join(parts)}")
    if any(own["state"] == "silent" for own in figures["machines"].values()):
        lines.append("A silent machine says why in its own log: journalctl --user -u 'roadfed-*'")
    return "\n".join(lines + figures["troubles"])
