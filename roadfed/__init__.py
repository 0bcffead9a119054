"""Federated learning in vehicular networks, emulated over MQTT.

from roadfed import Scenario, run

result = run(Scenario.load("city", {"training.rounds": 20}))
result.summary["accuracy"], result.rounds, result.model
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from learning.algorithm import Algorithm
    from learning.attacks.attack import Attack
    from learning.defences.defence import Defence, Hearing, Verdict
    from learning.errors import InputError
    from learning.fedavg import FedAvg
    from learning.models import build_model
    from learning.records import Records
    from learning.step import LocalStep
    from learning.task import Task
    from roadfed.auditing import audit
    from roadfed.checking import check
    from roadfed.predicting import predict
    from roadfed.reports.writing import report
    from roadfed.result import Result
    from roadfed.running import run
    from roadfed.sweeps.sweeping import Sweep, sweep
    from roadfed.tuning import tune
    from rsu_edge.selection import Candidate
    from scenarios.journal import Round
    from scenarios.schema import Scenario

__all__ = [
    "Algorithm",
    "Attack",
    "Candidate",
    "Defence",
    "FedAvg",
    "Hearing",
    "InputError",
    "LocalStep",
    "Records",
    "Result",
    "Round",
    "Scenario",
    "Sweep",
    "Task",
    "Verdict",
    "audit",
    "build_model",
    "check",
    "predict",
    "report",
    "run",
    "sweep",
    "tune",
]

# Imported on first use: PyTorch takes seconds to load, and `roadfed --help` needs none of it.
_HOMES = {
    "Algorithm": "learning.algorithm",
    "Attack": "learning.attacks.attack",
    "Defence": "learning.defences.defence",
    "Candidate": "rsu_edge.selection",
    "LocalStep": "learning.step",
    "Hearing": "learning.defences.defence",
    "Records": "learning.records",
    "Verdict": "learning.defences.defence",
    "FedAvg": "learning.fedavg",
    "InputError": "learning.errors",
    "Result": "roadfed.result",
    "Round": "scenarios.journal",
    "Scenario": "scenarios.schema",
    "Task": "learning.task",
    "build_model": "learning.models",
    "check": "roadfed.checking",
    "run": "roadfed.running",
    "report": "roadfed.reports.writing",
    "sweep": "roadfed.sweeps.sweeping",
    "Sweep": "roadfed.sweeps.sweeping",
    "audit": "roadfed.auditing",
    "predict": "roadfed.predicting",
    "tune": "roadfed.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'roadfed' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _refuse_shadows() -> None:
    """Our packages have common names, and Python looks in a script's own folder first."""
    root = Path(__file__).resolve().parent.parent
    for package in ("broker", "cloud", "learning", "rsu_edge", "scenarios", "vehicle_obu"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).resolve() != root / package / "__init__.py":
            raise ImportError(f"{spec.origin} hides roadfed's own package `{package}`. Give it another name.")


_refuse_shadows()
