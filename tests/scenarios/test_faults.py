"""The fault simulation: the invariants hold, and each of them can fail."""

import json
import subprocess

import pytest

from broker.contract import Keep, Persist, SetTimer
from cloud.claims import Claims
from cloud.node import Cloud
from roadfed import InputError, run
from roadfed.ordeals import describe, examine
from rsu_edge.admission import Admission
from scenarios.faults.miniatures import miniature
from scenarios.faults.ordeal import Ordeal
from scenarios.faults.referee import BrokenInvariant
from tests.roadfed.field.lab import ROADFED
from vehicle_obu.node import Vehicle


@pytest.mark.parametrize("first", range(1, 200, 5))
def test_no_invariant_breaks_in_200_seeds(first):
    findings = examine(None, range(first, first + 5))
    assert not findings.failures, describe(findings, "roadfed faults")
    assert findings.rounds > findings.seeds


def test_the_faults_reach_the_nodes():
    refused = examine(miniature("parked"), range(20)).messages_refused
    assert refused.keys() >= {"corrupt", "duplicate", "replay", "old-round", "stray-chunk"}


def without(kind, node):
    def change(patch):
        handle = node.handle
        patch.setattr(node, "handle", lambda *a: [own for own in handle(*a) if not isinstance(own, kind)])

    return change


def no_duplicate_check(patch):
    settle = Claims.settle
    patch.setattr(Claims, "settle", lambda claims, *more: settle(Claims(claims.grace), *more))


def only_the_first_standing(patch):
    handle = Cloud.handle

    def forgetful(cloud, event, now):
        return [own for own in handle(cloud, event, now) if not (isinstance(own, Keep) and cloud.round > 1)]

    patch.setattr(Cloud, "handle", forgetful)


def one_slot_more(patch):
    start = Admission.__init__
    patch.setattr(Admission, "__init__", lambda own, capacity, *more: start(own, capacity + 1, *more))


def no_word_of_updates(patch):
    patch.setattr(Vehicle, "_note", lambda *_: None)


@pytest.mark.parametrize(
    ("variant", "mutation", "complaint"),
    [
        ("asynchronous", no_duplicate_check, "has counted twice"),
        ("gaussian", without(Persist, Vehicle), "its stored ledger shows 0"),
        ("input noise", without(Persist, Vehicle), "noise it has not stored"),
        ("parked", only_the_first_standing, "opened twice|gone back"),
        ("parked", one_slot_more, "serves 3 vehicles"),
        ("moving", no_word_of_updates, "has no fate on record"),
        ("parked", without(SetTimer, Cloud), "no round has finished"),
    ],
)
def test_a_node_without_one_of_its_safeguards_fails(monkeypatch, variant, mutation, complaint):
    ordeal = Ordeal(miniature(variant))
    mutation(monkeypatch)
    with pytest.raises(BrokenInvariant, match=complaint):
        for seed in range(100):
            ordeal.undergo(seed)


def test_a_failure_prints_the_seed_that_replays_it(monkeypatch):
    one_slot_more(monkeypatch)
    findings = examine(None, range(20, 21))
    assert "Replay it with: roadfed faults --first 20 --seeds 1" in describe(findings, "roadfed faults")
    assert examine(None, range(19, 22)).failures.count(findings.failures[0]) == 1


def test_a_seeds_faults_in_a_scenario_give_the_same_run():
    ordeal = Ordeal(scenario := miniature("moving"))
    journal, faults = ordeal.undergo(7), ordeal.faults(7).model_dump(exclude_unset=True)
    overrides = {f"faults.{key}": value for key, value in faults.items()}
    result = run(scenario.overridden(overrides | {"training.rounds": len(journal.rounds)}))
    assert result.rounds["simulated_seconds"].tolist() == [done.simulated_seconds for done in journal.rounds]
    assert result.summary["messages_refused"]
    with pytest.raises(InputError, match="virtual time"):
        run(scenario.overridden(overrides), live=True)


def test_the_command_tries_a_users_scenario_on_several_processes(toy, tmp_path):
    (tmp_path / "s.toml").write_text(toy(radio__kind="disc", radio__rate_mbps=0.1, fleet__vehicles=4).toml())
    command = [*ROADFED, "faults", tmp_path / "s.toml", "--seeds", "21", "--jobs", "2", "--json"]
    findings = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert (findings["seeds"], findings["failures"]) == (21, [])
    assert findings["rounds"] > 21


def test_faults_that_let_no_round_finish_end_the_run():
    harsh = {"faults.cloud_every": 0.1, "faults.length": 1, "training.patience": 1}
    summary = run(miniature("parked").overridden(harsh)).summary
    assert summary["ending"] == "stalled"
    assert "[faults]" in summary["message"]
