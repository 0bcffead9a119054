import numpy as np
import pytest

from broker.messages import Manifest, Status
from cloud.quota import Quota
from cloud.weighing import weigh


def manifests(**held):
    return {rsu: Manifest(1, samples) for rsu, samples in held.items()}


def test_update_offered_to_two_rsus_counts_once():
    weights = weigh(manifests(r2={"a": 5, "b": 7}, r1={"a": 5}), Quota(1, 9, False), 100)
    assert weights == {"r1": {"a": 5}, "r2": {"b": 7}}


def test_claimed_sample_counts_are_bounded():
    assert weigh(manifests(r={"a": 10**12, "b": 0}), Quota(1, 9, False), 100) == {"r": {"a": 100, "b": 1}}


def test_the_first_to_arrive_fill_the_target():
    quota = Quota(1, 2, False, arrived={"c": 0, "a": 1, "b": 2})
    assert weigh(manifests(r={"a": 5, "b": 5, "c": 5}), quota, 100) == {"r": {"a": 5, "b": 0, "c": 5}}


def idle(attached):
    return Status(0, attached, 0, 0, 0, ())


def test_every_vehicle_has_the_same_chance_whatever_its_rsu():
    rng, rsus = np.random.default_rng(0), {"busy": idle(30), "quiet": idle(10), "empty": idle(0)}
    draws = [Quota(1, 8, False).grant(rsus, rng) for _ in range(500)]
    assert all(sum(draw.values()) == 8 and "empty" not in draw for draw in draws)
    assert np.mean([draw.get("quiet", 0) for draw in draws]) == pytest.approx(2, abs=0.15)


def test_a_place_is_given_again_only_when_its_vehicle_is_lost():
    rng, quota = np.random.default_rng(0), Quota(1, 3, False)
    assert quota.grant({"r": idle(9)}, rng) == {"r": 3}
    assert quota.grant({"r": idle(9)}, rng) == {}
    assert quota.grant({"r": Status(1, 9, 6, 3, 3, ())}, rng) == {}
    assert quota.grant({"r": Status(1, 8, 6, 2, 3, ())}, rng) == {"r": 4}
