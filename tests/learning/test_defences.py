"""Each defence on updates small enough to judge by hand."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from learning.defences.choice import BUILT_IN
from learning.defences.defence import Hearing, Tools
from learning.defences.flipping import flips, suspect_pairs
from learning.defences.geometry import cosines, principal_components
from learning.fedavg import weighted_mean
from learning.settings import DefenceSettings
from learning.task import Task

STATE = {"w": np.eye(4, dtype=np.float32)}


def defence(kind, root=None, **settings):
    def mean(state, updates, weights):
        return weighted_mean(updates, weights)

    def change(state, update):
        return {"w": update["w"] - state["w"]}

    tools = Tools("w", change, mean, mean, dict, lambda task: moved(root), lambda state: np.eye(4))
    return BUILT_IN[kind](tools, DefenceSettings(**settings))


def moved(change):
    return {"w": STATE["w"] + np.float32(change)}


def stacked(chosen, changes):
    evidence = [chosen.evidence(STATE, moved(change)) for change in changes]
    return {name: np.stack([own[name] for own in evidence]) for name in evidence[0]}


def verdict(chosen, changes, memory=None, rsus=None, samples=None):
    vehicles = [f"vehicle:{n}" for n in range(len(changes))]
    task = Task("cloud", 1, STATE, 1, 1, 0.1, 0.0)
    return chosen.weigh(
        Hearing(
            task,
            vehicles,
            rsus or vehicles,
            np.array(samples or [1] * len(changes)),
            np.ones(len(changes)),
            stacked(chosen, changes),
            memory or {},
        )
    )


def noise(count, seed=0):
    return list(np.random.default_rng(seed).normal(0, 0.1, (count, 4, 4)))


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("median", [1, 2, 900], 2),
        ("median", [1, 2, 4, 900], 3),
        ("trimmed-mean", [-900, 1, 2, 6, 900], 3),
        ("median", [0, 900], 600),
    ],
)
def test_coordinatewise_rules_and_the_weighted_mean_of_too_few(kind, values, expected):
    updates, weights = [{"w": np.float32([value])} for value in values], range(1, len(values) + 1)
    assert defence(kind).partial(STATE, updates, weights)["w"] == expected
    assert defence(kind).final(STATE, updates, weights, 1.0)["w"] == expected


def test_multi_krum_drops_the_furthest_and_needs_three():
    assert verdict(defence("multi-krum", trim=0.4), [0.1, 5, 0.2, -7, 0.3]).weights.tolist() == [
        1,
        0,
        1,
        0,
        1,
    ]
    assert verdict(defence("multi-krum", trim=0.4), [0.1, 5]).weights.tolist() == [1, 1]


def test_fltrust_is_the_trust_weighted_mean_at_the_roots_size():
    along, across = np.diag([1.0, 0, 0, 0]), np.diag([0, 1.0, 0, 0])
    chosen, changes = defence("fltrust", root=2 * along), [10 * along, 3 * along + 4 * across, -along]
    found = verdict(chosen, changes)
    assert found.trust == pytest.approx([1, 0.6, 0])
    partial = chosen.partial(STATE, [moved(change) for change in changes], found.weights)
    expected = (1 * 2 * along + 0.6 * 2 * (0.6 * along + 0.8 * across)) / 1.6
    np.testing.assert_allclose(
        chosen.final(STATE, [partial], [1], found.step)["w"], STATE["w"] + expected, atol=1e-6
    )


def test_foolsgold_silences_twins_and_remembers():
    chosen, twin = defence("foolsgold"), np.diag([1.0, 0, 0, 0])
    first = verdict(chosen, [twin, twin, np.diag([0, 1.0, 0, 0])])
    assert first.weights.tolist() == [0, 0, 1]
    assert verdict(chosen, noise(3), first.memory).weights.tolist() == [0, 0, 1]


def flipping(source, target):
    change = np.zeros((4, 4))
    change[target, source], change[source, source] = 1, -1
    return change


def test_lfighter_drops_the_denser_cluster():
    changes = [flipping(0, 1) + n for n in noise(3)] + noise(5, seed=1)
    assert verdict(defence("lfighter"), changes).weights.tolist() == [0] * 3 + [1] * 5


def test_feddiscrete_has_the_faults_of_the_printed_method():
    found = verdict(defence("feddiscrete"), noise(12))
    assert found.weights.tolist() == [1] * 12
    assert sorted(found.factors.values())[:3] == [0] * 3
    assert max(found.factors.values()) == 1


def test_false_labels_show_as_a_flip_and_true_ones_do_not():
    true_labels_of_class_1 = np.outer([-0.4, 0.6, -0.1, -0.1], np.eye(4)[1])
    false, true = flips(np.array([flipping(0, 1), true_labels_of_class_1]), np.eye(4))
    assert np.unravel_index(false.argmax(), false.shape) == (1, 0)
    assert true.max() < 0.1 * false.max()


def test_where_the_attack_is_winning_the_honest_are_not_blamed():
    fleet, mistaken = np.full((4, 4), 0.01), np.eye(4)
    fleet[0, 1], mistaken[1, 0] = 0.3, 0.9  # The honest seem to flip 1 to 0, since the model takes 0 for 1.
    wrongly = np.zeros((4, 4))
    wrongly[0, 1] = 1
    for before in (0 * wrongly, wrongly):
        assert np.argwhere(suspect_pairs(fleet, mistaken, before)).tolist() == [[1, 0]]


def test_trust_silences_a_shout_even_when_shouters_are_one_rounds_majority():
    chosen = defence("trust")
    calm = verdict(chosen, noise(5))
    assert calm.weights.min() > 0
    assert (verdict(chosen, [*noise(2), *(30 * n for n in noise(3))], calm.memory).weights > 0).tolist() == [
        1,
        1,
        0,
        0,
        0,
    ]


def test_a_vehicle_with_more_records_may_move_further():
    changes = [np.eye(4) * size for size in (0.1, 0.1, 0.4, 0.4, 0.1)]
    small, _, large, loud, _ = verdict(defence("trust"), changes, samples=[10, 10, 40, 10, 10]).trust
    assert small == large > 3 * loud


def test_a_newcomer_is_trusted_less_than_a_clean_record_and_a_bad_record_lasts():
    chosen, same = defence("trust"), np.eye(4) * 0.1
    memory = verdict(chosen, [same, 50 * same, same]).memory
    clean, caught, _, newcomer = verdict(chosen, [same] * 4, memory).trust
    assert caught < newcomer < clean


def test_trust_holds_an_rsu_to_its_manifest():
    chosen, changes = defence("trust"), [np.eye(4) + n for n in noise(4)]
    evidence, mean = stacked(chosen, changes), np.mean(changes, axis=0)
    objections = [
        chosen.objection(STATE, moved(sent), evidence, np.ones(4)) for sent in (mean, 3 * mean, -mean)
    ]
    assert [str(objection)[:9] for objection in objections] == ["None", "larger th", "its last "]


def test_no_rsu_of_three_outvotes_the_others_and_the_distrusted_gain_nothing_by_it():
    same = np.eye(4) * 0.1
    weights = verdict(defence("trust"), [same] * 9 + [50 * same], rsus=["big"] * 8 + ["a", "b"]).weights
    assert (weights[:8].sum() / weights[8], weights[9]) == (pytest.approx(2), 0)


def test_a_class_that_the_model_hardly_knows_keeps_its_teachers():
    fleet, mistaken = np.full((4, 4), 0.01), np.eye(4)
    fleet[1, 0], mistaken[1, 0] = 0.3, 0.2
    assert suspect_pairs(fleet, mistaken, 0 * fleet)[1, 0] == 1
    mistaken[1, 1] = 0.3
    assert not suspect_pairs(fleet, mistaken, 0 * fleet).any()
    assert not suspect_pairs(fleet[:2, :2], np.array([[1, 0], [0.2, 1]]), np.zeros((2, 2))).any()


@pytest.mark.parametrize("shape", [(7, 3, 1500), (40, 5), (6, 6)])
def test_geometry_in_blocks_is_that_of_the_whole_matrix(shape):
    rows = np.random.default_rng(0).normal(1, 1, shape).astype(np.float32)
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    np.testing.assert_allclose(cosines(rows), 1 - cdist(flat, flat, "cosine"), atol=1e-12)
    centred = flat - flat.mean(axis=0)
    axes = np.array([axis * np.sign(max(axis, key=abs)) for axis in np.linalg.svd(centred, False)[2][:2]])
    np.testing.assert_allclose(principal_components(rows, 2), centred @ axes.T, atol=1e-9)
    assert not principal_components(np.ones(shape), 2).any()
    assert not cosines(np.zeros(shape)).any()
