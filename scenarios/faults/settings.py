"""The `[faults]` section of a scenario."""

from typing import Any

from pydantic import Field

from learning.section import Section

OF_MESSAGES = ("drop", "duplicate", "delay", "reorder", "corrupt")
OF_PARTS = ("partition_every", "vehicle_every", "rsu_every", "cloud_every", "broker_every")


def _share(description: str) -> Any:
    return Field(default=0.0, ge=0, le=0.5, description=description)


def _period(description: str) -> Any:
    return Field(default=None, ge=0.01, le=1e9, description=description)


class FaultSettings(Section, title="faults"):
    drop: float = _share("The share of messages that vanish after their broker has acknowledged them.")
    duplicate: float = _share("The share that arrive a second time, later.")
    delay: float = _share("The share that are held up, with all behind them.")
    reorder: float = _share("The share that are held up while later ones pass.")
    corrupt: float = _share("The share of chunks in which a bit is flipped.")
    longest_delay: float = Field(
        default=3.0, gt=0, le=1e6, description="Seconds that a message is held at most."
    )
    partition_every: float | None = _period("The mean seconds between cuts of a link, anywhere.")
    vehicle_every: float | None = _period("The mean seconds between crashes of a vehicle's node, anywhere.")
    rsu_every: float | None = _period("The same, of an RSU's node. Its broker stays up.")
    cloud_every: float | None = _period("The same, of the cloud's.")
    broker_every: float | None = _period("The same, of a broker. It forgets sessions and retained messages.")
    length: float = Field(default=5.0, gt=0, le=1e9, description="The mean seconds of a cut or a crash.")
    until: float | None = Field(default=None, ge=0, description="When all faults are over. Unset, never.")
    seed: int | None = Field(
        default=None, ge=0, lt=2**63, description="Of the faults. Unset, the scenario's."
    )

    @property
    def are_any(self) -> bool:
        return any(getattr(self, name) for name in (*OF_MESSAGES, *OF_PARTS))
