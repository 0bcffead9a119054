from broker.messages import Manifest
from cloud.claims import settle
from cloud.jobs import Claim
from cloud.quota import Quota


def manifests(**held):
    return {rsu: Manifest(1, samples) for rsu, samples in held.items()}


def test_update_offered_to_two_rsus_counts_once():
    claims = settle(manifests(r2={"b": 7, "a": 5}, r1={"a": 5}), Quota(1, 9, False), 100)
    assert claims == ({"a": Claim("r1", 0, 5), "b": Claim("r2", 1, 7)}, {})


def test_claimed_sample_counts_are_bounded():
    claims, _ = settle(manifests(r={"a": 10**12, "b": 0}), Quota(1, 9, False), 100)
    assert (claims["a"].samples, claims["b"].samples) == (100, 1)


def test_the_first_to_arrive_fill_the_target():
    quota = Quota(1, 2, False, arrived={"c": 0, "a": 1, "b": 2})
    claims, surplus = settle(manifests(r={"a": 5, "b": 5, "c": 5}), quota, 100)
    assert (list(claims), list(surplus)) == (["c", "a"], ["b"])
