"""The sections of a scenario that concern learning."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from learning.section import Section, name_or_path, name_or_plugin

DATA_SETS = ("mnist-sample", "mnist", "fashion-mnist", "cifar10", "traffic-sample")
MODELS = ("mlp", "lenet5", "conv2", "conv8", "oriented-gradients", "forecaster")


class DataSettings(Section, title="data"):
    source: Annotated[str, name_or_path(*DATA_SETS)] = Field(
        default="mnist-sample",
        description="A [data set](data.md) by name, a folder, an `.npz` or a [table](tables.md).",
    )
    partition: Literal["iid", "dirichlet", "shards", "location", "column"] | None = Field(
        default=None,
        description="`iid`, `dirichlet`, `shards`, `location` or `column`. Unset, `iid`, or by `data.group`.",
    )
    alpha: float = Field(
        default=1.0, ge=0.001, le=1e6, description="Dirichlet concentration. Smaller is more skewed."
    )
    zone: float = Field(
        default=500.0, ge=1, le=1e7, description="Under `location`: the side of a square with its own mix."
    )
    route: float = Field(
        default=60.0, gt=0, le=1e8, description="Under `location`: the seconds of driving that fill a shard."
    )
    shards_per_vehicle: int = Field(
        default=2,
        ge=1,
        le=1000,
        description="Runs of label-sorted records that a vehicle holds under `shards`.",
    )
    samples_per_vehicle: int | None = Field(
        default=None,
        ge=1,
        description="Unset, the data is split over the fleet. Vehicles share records if the data runs out.",
    )
    validation: int | None = Field(
        default=None,
        ge=0,
        description="Records set aside for the cloud. Unset, the data's own, or 1000 or a fifth if less.",
    )
    public: int = Field(
        default=200, ge=0, description="How many validation records may guide relevance or `fltrust`."
    )
    image_size: int | None = Field(
        default=None, ge=1, le=1024, description="The side in pixels that [images](data.md) are resized to."
    )
    target: str | None = Field(default=None, description="A table's column to predict.")
    time: str | None = Field(default=None, description="A table's column of times. It makes a time series.")
    group: str | None = Field(default=None, description="A table's column that says whose row it is.")
    features: list[str] | None = Field(
        default=None, min_length=1, description="A plain table's input columns. Unset, all the others."
    )
    task: Literal["regression", "classification"] | None = Field(
        default=None, description="`regression` or `classification`. Unset, a text target is classes."
    )
    dates: Literal["day-first", "month-first"] | None = Field(
        default=None, description="`day-first` or `month-first`, where a table's dates could be either."
    )

    def held_back(self, records: int) -> int:
        """How many of so many training records are the cloud's."""
        return min(1000, records // 5) if self.validation is None else self.validation

    @field_validator("features", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        """`--set` gives a list as `a,b`, or as `[a, b]` with or without quotes."""
        if not isinstance(value, str):
            return value
        names = value[1:-1] if value.startswith("[") else value
        return [name.strip(" \"'") for name in names.split(",") if name.strip()]


class ModelSettings(Section, title="model"):
    name: Annotated[str, name_or_plugin(*MODELS)] = Field(
        default="lenet5", description="A [built-in model](plugins.md#a-model), or `file.py:build`."
    )
    weights: Annotated[str, name_or_path()] | None = Field(
        default=None, description="[Initial weights](plugins.md#initial-weights): a file, or a run folder."
    )


class TrainingSettings(Section, title="training"):
    algorithm: Annotated[str, name_or_plugin("fedavg", "rank-vote", "none")] = Field(
        default="fedavg", description="`fedavg`, `rank-vote`, `none` (the world alone) or `file.py:name`."
    )
    rounds: int = Field(default=10, ge=1, le=10**9, description="The most rounds to run.")
    vehicles_per_round: int | None = Field(
        default=None,
        ge=1,
        description="Updates that close a round. Unset, all vehicles in reach when it opens.",
    )
    deadline: float = Field(
        default=60.0, ge=0.001, le=1e7, description="Seconds after which a round takes no more updates."
    )
    selection: Annotated[str, name_or_plugin("dwell", "random")] = Field(
        default="dwell", description="[`dwell`](coping.md#selection), `random` or `file.py:name`."
    )
    step: Annotated[str, name_or_plugin()] | None = Field(
        default=None, description="Your own [loss and optimiser](plugins.md#a-local-step), as `file.py:name`."
    )
    metric: Annotated[str, name_or_plugin()] | None = Field(
        default=None, description="Your own [measure](plugins.md#a-metric) on the test records."
    )
    compression: Literal["none", "float16", "8-bit"] | None = Field(
        default=None,
        description="`none`, `float16` or `8-bit`. Unset, `8-bit` for FedAvg on a real radio, else `none`.",
    )
    aggregation: Literal["sync", "async"] | None = Field(
        default=None,
        description="`sync` or `async`. Unset, it [depends](coping.md#defaults) on the scenario.",
    )
    buffer: int | None = Field(
        default=None, ge=1, description="Updates for a step of `async`. Unset, half of the vehicles at work."
    )
    staleness: int = Field(
        default=100,
        ge=1,
        le=10_000,
        description="Under `async`: how many steps an update may be out of date.",
    )
    edge_rounds: int = Field(
        default=1,
        ge=1,
        le=1000,
        description="How often an RSU [aggregates](coping.md#edge-rounds) in a round.",
    )
    epochs: int = Field(default=1, ge=1, le=10_000, description="Passes over a vehicle's records in a round.")
    batch_size: int = Field(default=32, ge=1, le=10**9, description="Records in one SGD step.")
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        le=1e9,
        description="The learning rate of round 1. Unset, 0.05, 1 for `rank-vote`, or fitted to the noise.",
    )
    decay: float = Field(
        default=1.0, gt=0, le=1, description="Multiplies the learning rate after each round."
    )
    momentum: float = Field(
        default=0.0, ge=0, lt=1, description="SGD momentum, which starts from rest each round."
    )
    weight_decay: float = Field(default=0.0, ge=0, le=1, description="SGD's L2 penalty.")
    schedule: Literal["constant", "cosine"] = Field(
        default="constant",
        description="`constant`, or `cosine`: the learning rate falls over a round's epochs.",
    )
    keep: float = Field(
        default=0.5, gt=0, lt=1, description="Rank voting's k: the share of each layer's edges that are used."
    )
    rank_bits: int = Field(
        default=8, ge=0, le=16, description="Bits an edge in a ranking on the wire. 0 sends exact ranks."
    )
    evaluate_every: int = Field(
        default=1,
        ge=1,
        description="Rounds between measurements of test accuracy. The last round is always measured.",
    )
    target_accuracy: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Stop once accuracy on the validation records reaches this (0 to 1).",
    )
    target_mae: float | None = Field(
        default=None, gt=0, description="For regression: stop once the validation error is down to this."
    )
    patience: int = Field(
        default=10, ge=1, description="Give up after this many rounds in a row without an accepted update."
    )
    engine: Literal["auto", "serial"] = Field(
        default="auto",
        description="`auto` trains cohorts where the model allows; `serial`, a vehicle at a time.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto",
        description="`cpu`, `cuda`, or `auto`: CUDA [where there is one](performance.md#a-gpu).",
    )

    @model_validator(mode="after")
    def _one_way_to_cope(self) -> "TrainingSettings":
        if self.buffer and self.aggregation == "sync":
            raise ValueError('training.buffer is only read with training.aggregation = "async".')
        if self.is_async and self.edge_rounds > 1:
            raise ValueError(
                'training.edge_rounds needs training.aggregation = "sync", and no training.buffer.'
            )
        return self

    @property
    def is_async(self) -> bool:
        return self.aggregation == "async" or self.buffer is not None

    @property
    def grace(self) -> int:
        """For how many versions of the model after its own an update counts."""
        return self.staleness if self.is_async else 0

    @property
    def turns(self) -> int:
        """How many times a round's worth of vehicles train."""
        return self.rounds * self.edge_rounds


ATTACKS = (
    "none",
    "label-flip",
    "reverse-rank",
    "near-cut",
    "sign-flip",
    "little-is-enough",
    "backdoor",
    "noise-hiding",
    "left-out",
)
DEFENCES = (
    "auto",
    "none",
    "trust",
    "feddiscrete",
    "median",
    "trimmed-mean",
    "multi-krum",
    "fltrust",
    "foolsgold",
    "lfighter",
)


class AttackSettings(Section, title="attack"):
    kind: Annotated[str, name_or_plugin(*ATTACKS)] = Field(
        default="none", description="`none`, one of the [attacks](poisoning.md#attacks), or `file.py:name`."
    )
    share: float = Field(
        default=0.0, ge=0, le=1, description="The share of vehicles, or of RSUs, that attack."
    )
    tier: Literal["vehicle", "rsu", "path"] = Field(
        default="vehicle", description="Who attacks: `vehicle`, `rsu`, or for `noise-hiding`, the `path`."
    )
    source: int = Field(default=7, ge=0, description="The class that `label-flip` mislabels.")
    target: int = Field(default=1, ge=0, description="The label that `label-flip` and `backdoor` give.")
    last_layer: Literal["forged", "honest"] = Field(
        default="forged",
        description="`honest` leaves the last layer of a forgery as trained, to fool defences that read it.",
    )
    strength: float | None = Field(
        default=None,
        gt=0,
        le=1e6,
        description="How hard the attack pushes. Its meaning and default depend on the attack.",
    )


class DefenceSettings(Section, title="defence"):
    kind: Annotated[str, name_or_plugin(*DEFENCES)] = Field(
        default="auto",
        description="A [defence](poisoning.md#defences), or `auto`: `trust` for `rank-vote`, else `none`.",
    )
    trim: float = Field(
        default=0.3,
        gt=0,
        lt=0.5,
        description="The share that `trimmed-mean` cuts from each end, and that `multi-krum` drops.",
    )
