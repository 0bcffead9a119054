"""The `[privacy]` section of a scenario."""

from typing import Literal

from pydantic import Field, model_validator

from learning.section import FilePath, Section


class PrivacySettings(Section, title="privacy"):
    mechanism: Literal["none", "gaussian", "laplace", "lrp-laplace", "input-laplace"] = Field(
        default="none", description="`none`, or a [mechanism](privacy.md#mechanisms)."
    )
    epsilon: float = Field(
        default=3.0, ge=0.01, le=1e5, description="The cap: for one record of one holder, over the whole run."
    )
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01, description="The delta of `gaussian`.")
    participations: int | None = Field(
        default=None,
        ge=1,
        le=100_000,
        description="Rounds that a holder spreads its [budget](privacy.md#the-budget) over.",
    )
    clip: float = Field(
        default=1.0, ge=1e-6, le=1e6, description="The norm that each record's gradient is clipped to."
    )
    records: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        description="The public stand-in for a holder's record count. Unset, roughly the fleet's mean.",
    )
    features: int | None = Field(
        default=None, ge=1, description="How many features `lrp-laplace` keeps. Unset, by the budget."
    )
    basis: Literal["inputs", "components"] = Field(
        default="inputs",
        description="What input noise perturbs: `inputs`, or the public records' principal `components`.",
    )
    rule: Literal["epsilon", "z+"] = Field(default="epsilon", description="The LRP rule: `epsilon` or `z+`.")
    policy: FilePath | None = Field(
        default=None, description="A file from `roadfed tune`. Its [agent](agent.md) sets each round's level."
    )
    ledger: FilePath | None = Field(
        default=None, description="A folder whose ledgers last from run to run. Unset, each run has its own."
    )

    @model_validator(mode="after")
    def _needs_a_mechanism(self) -> "PrivacySettings":
        """Whoever sets a budget and forgets the mechanism must not get a run without noise."""
        if self.model_fields_set and "mechanism" not in self.model_fields_set:
            key = min(self.model_fields_set)
            raise ValueError(
                f'privacy.{key} is set, but privacy.mechanism is not. Choose one, such as "gaussian".'
            )
        if self.mechanism == "none" and (self.policy or self.ledger):
            raise ValueError("privacy.policy and privacy.ledger need noise, and privacy.mechanism is none.")
        return self
