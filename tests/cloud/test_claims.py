from broker.messages import Manifest
from cloud.claims import Claims
from cloud.jobs import Claim
from cloud.quota import Quota


def manifests(**held):
    return {rsu: Manifest(1, samples) for rsu, samples in held.items()}


def test_update_offered_to_two_rsus_counts_once():
    claims = Claims().settle(manifests(r2={"b": 7, "a": 5}, r1={"a": 5}), Quota(1, 9, False))
    assert claims == ({"a": Claim("r1", 0, 5, (1, 0)), "b": Claim("r2", 1, 7, (1, 0))}, [])


def test_the_first_to_arrive_fill_the_target():
    quota = Quota(1, 2, False, arrived={"c": 0, "a": 1, "b": 2})
    claims, surplus = Claims().settle(manifests(r={"a": 5, "b": 5, "c": 5}), quota)
    assert (list(claims), list(dict(surplus))) == (["c", "a"], ["b"])


def test_a_stale_update_counts_in_one_round_only_and_not_beyond_the_limit():
    claims = Claims(grace=2)

    def taken(round, **made_for):
        steps = {vehicle: (own, 0) for vehicle, own in made_for.items()}
        manifest = Manifest(round, dict.fromkeys(steps, 5), steps)
        return list(claims.settle({"r": manifest}, Quota(round, 9, True))[0])

    assert taken(2, a=1) == ["a"]
    assert taken(3, a=1, b=1, c=4) == ["b"]
    assert taken(4, a=2, d=1) == ["a"]
