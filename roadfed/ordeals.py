"""`roadfed faults`: many seeds of the fault simulation, on this machine's cores."""

import functools
import pickle
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from dataclasses import dataclass, field

import cloudpickle

from learning.cores import share_of_cores, single_threaded_torch
from roadfed.sweeps.local import processes
from scenarios.faults.miniatures import VARIANTS, miniature
from scenarios.faults.ordeal import Ordeal
from scenarios.faults.referee import BrokenInvariant
from scenarios.schema import Scenario

BATCH = 20


@dataclass(frozen=True)
class Failure:
    seed: int
    variant: str | None
    what: str
    faults: dict[str, float]


@dataclass
class Findings:
    seeds: int = 0
    rounds: int = 0
    messages_refused: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        self.seeds, self.rounds = self.seeds + other.seeds, self.rounds + other.rounds
        self.messages_refused += other.messages_refused
        self.failures = sorted(self.failures + other.failures, key=lambda failure: failure.seed)


def examine(
    scenario: Scenario | None, seeds: range, jobs: int = 1, on_batch: Callable[[], object] = lambda: None
) -> Findings:
    """Without a scenario, each seed also picks one of the miniatures."""
    findings = Findings()
    for own in _batches(cloudpickle.dumps(scenario) if scenario else None, batches_of(seeds), jobs):
        findings.add(own)
        on_batch()
    return findings


def batches_of(seeds: range) -> list[range]:
    return [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]


def describe(findings: Findings, replay: str) -> str:
    """`replay` is the command, without its seeds."""
    lines = []
    for failure in findings.failures[:10]:
        faults = ", ".join(f"{name} = {value}" for name, value in failure.faults.items())
        lines += [
            f"Seed {failure.seed}{f' ({failure.variant})' if failure.variant else ''}: {failure.what}",
            f"  [faults] {faults}",
            f"  Replay it with: {replay} --first {failure.seed} --seeds 1",
        ]
    refused = ", ".join(f"{count} {reason}" for reason, count in findings.messages_refused.most_common())
    verdict = f"{len(findings.failures)} failed" if findings.failures else "no invariant broke"
    return "\n".join(
        [
            *lines,
            f"Refused  {refused or 'nothing'}",
            f"{findings.seeds} seeds, {findings.rounds} rounds: {verdict}.",
        ]
    )


def _batches(scenario: bytes | None, batches: list[range], jobs: int) -> Iterator[Findings]:
    if min(jobs, len(batches)) == 1:
        yield from (_undergo(scenario, batch) for batch in batches)
        return
    with processes(jobs) as pool:
        workers = pool.present()
        futures = [
            pool.call(workers[at % jobs], _undergo, scenario, batch) for at, batch in enumerate(batches)
        ]
        yield from (future.result() for future in as_completed(futures))


def _undergo(scenario: bytes | None, seeds: range) -> Findings:
    findings = Findings(len(seeds))
    # A second thread would only wait for the interpreter.
    with single_threaded_torch(), share_of_cores(1):
        for seed in seeds:
            variant = None if scenario else list(VARIANTS)[seed % len(VARIANTS)]
            ordeal = _ordeal(scenario, variant)
            try:
                journal = ordeal.undergo(seed)
            except Exception as error:
                what = str(error) if isinstance(error, BrokenInvariant) else traceback.format_exc().strip()
                faults = ordeal.faults(seed).model_dump(exclude_unset=True)
                findings.failures.append(Failure(seed, variant, what, faults))
                continue
            findings.rounds += len(journal.rounds)
            for (_, reason), tally in journal.refusals.items():
                findings.messages_refused[reason] += tally.count
    return findings


@functools.lru_cache(maxsize=len(VARIANTS))
def _ordeal(scenario: bytes | None, variant: str | None) -> Ordeal:
    return Ordeal(pickle.loads(scenario) if scenario else miniature(str(variant)))
