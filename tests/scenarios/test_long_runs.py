"""What keeps a long or large run's memory flat must change none of its results."""

import pytest

from broker.records import UpdateSeen
from roadfed import run
from scenarios import shelf, sightings, tape, workshop
from scenarios.faults.miniatures import miniature
from scenarios.sightings import AFTERTHOUGHT, Sightings

TABLES = ("updates", "transfers", "predictions", "groups")


@pytest.mark.parametrize("variant", ["asynchronous", "edge rounds", "edge service"])
def test_compressed_records_give_the_same_tables(monkeypatch, variant):
    scenario = miniature(variant).overridden({"training.rounds": 5})
    loose, blocks = run(scenario), []
    seal = tape.seal
    for module in (tape, sightings):
        monkeypatch.setattr(module, "MOST_LOOSE", 3)
        monkeypatch.setattr(module, "seal", lambda rows: blocks.append(seal(rows)) or blocks[-1])
    monkeypatch.setattr("roadfed.tables.PART", 7)
    sealed = run(scenario)
    assert len(blocks) > 10
    assert [getattr(sealed, name).to_csv() for name in TABLES] == [
        getattr(loose, name).to_csv() for name in TABLES
    ]


def test_a_late_word_on_a_sealed_update_counts_by_its_tier(monkeypatch):
    monkeypatch.setattr(sightings, "MOST_LOOSE", 0)
    seen = Sightings()
    for tier, vehicle, fate in [(2, "a", "accepted"), (0, "b", "late"), (0, "c", "late")]:
        seen.add(tier, UpdateSeen(1, vehicle, "r", fate))
    seen.tidy(before=2)
    assert not seen.loose
    for tier, vehicle in [(1, "a"), (1, "b"), (AFTERTHOUGHT, "c"), (AFTERTHOUGHT, "d")]:
        seen.add(tier, UpdateSeen(1, vehicle, "r", "rsu-lost"))
    [(_, words)] = seen.by_version()
    assert [own.fate for _, own in words] == ["accepted", "rsu-lost", "late", "rsu-lost"]


@pytest.mark.parametrize(
    "more", [{}, {"training__compression": "8-bit"}, {"training__algorithm": "rank-vote"}]
)
def test_updates_that_wait_on_the_disk_give_the_same_model(toy, monkeypatch, more):
    scenario, shelved = toy(training__engine="serial", **more), []
    in_memory, put = run(scenario).summary, shelf.Shelf.put
    monkeypatch.setattr(workshop, "WAVE_BYTES", 0)
    monkeypatch.setattr(workshop, "LEAST_WAVE", 4)
    monkeypatch.setattr(shelf.Shelf, "put", lambda *own: shelved.append(1) or put(*own))
    assert run(scenario).summary["model_sha256"] == in_memory["model_sha256"]
    assert len(shelved) == 3 * 8
