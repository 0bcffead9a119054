"""The `[tune]` section of a scenario."""

from pydantic import Field

from learning.section import Section


class TuneSettings(Section, title="tune"):
    episodes: int = Field(
        default=160, ge=20, le=10**6, description="Attacked runs to learn from. Each has a clean twin."
    )
    levels: int = Field(
        default=7, ge=2, le=10, description="How many [levels](agent.md#levels) of epsilon the agent has."
    )
    attack_weight: float = Field(default=1.0, ge=0, le=1e6, description="The reward's d1, on attack loss.")
    loss_weight: float = Field(default=1.0, ge=0, le=1e6, description="The reward's d2, on federated loss.")
    privacy_weight: float = Field(default=1.0, ge=0, le=1e6, description="The reward's d3, on epsilon.")
