import numpy as np
import pytest

from broker.messages import Status
from cloud.quota import Quota


def opened(target, **attached):
    quota = Quota(1, target, takes_all=False)
    for rsu, count in attached.items():
        quota.hear(rsu, Status(0, count, 0, 0, 0, ()))
    return quota


def test_every_vehicle_has_the_same_chance_whatever_its_rsu():
    rng = np.random.default_rng(0)
    draws = [opened(8, busy=30, quiet=10, empty=0).grant(rng) for _ in range(500)]
    assert all(sum(draw.values()) == 8 and "empty" not in draw for draw in draws)
    assert np.mean([draw.get("quiet", 0) for draw in draws]) == pytest.approx(2, abs=0.15)


def test_a_place_is_given_again_only_when_its_vehicle_is_lost():
    rng, quota = np.random.default_rng(0), opened(3, r=9)
    assert quota.grant(rng) == {"r": 3}
    for status, granted in (
        (Status(0, 9, 0, 0, 0, ()), {}),
        (Status(1, 9, 6, 3, 3, ()), {}),
        (Status(1, 8, 6, 2, 3, ()), {"r": 4}),
    ):
        quota.hear("r", status)
        assert quota.grant(rng) == granted


def test_vehicles_that_are_about_to_leave_get_only_the_places_that_are_left():
    def granted(target):
        quota = Quota(1, target, takes_all=False)
        quota.hear("edge", Status(0, 20, 20, 0, 0, (), leaving=19))
        quota.hear("centre", Status(0, 5, 5, 0, 0, ()))
        return quota.grant(np.random.default_rng(0))

    assert (granted(6), granted(9)) == ({"centre": 5, "edge": 1}, {"centre": 5, "edge": 4})


def test_a_crew_counts_those_at_work_from_earlier_rounds():
    quota = Quota(2, 3, takes_all=True, crew=6)
    quota.hear("r", Status(1, 20, 16, 4, 9, ()))
    assert quota.grant(np.random.default_rng(0)) == {"r": 2}
