"""What any vote must do, whatever the rankings."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from learning.ballot import Ballot
from learning.ranking import threshold, vote

quick = settings(max_examples=40)


@st.composite
def elections(draw):
    """Reputations, weights, and the previous ranking. Powers of two keep every sum exact."""
    rng, edges = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(2, 60))
    weights = draw(st.lists(st.sampled_from([0.25, 0.5, 1.0, 2.0, 8.0]), min_size=1, max_size=6))
    return [rng.permutation(edges) for _ in weights], weights, rng.permutation(edges)


@quick
@given(elections())
def test_edges_are_ordered_by_their_weighted_sums_and_then_as_before(election):
    reputations, weights, previous = election

    def total(edge):
        return sum(weight * own[edge] for own, weight in zip(reputations, weights, strict=True))

    assert vote(*election).tolist() == sorted(previous.tolist(), key=total)


@quick
@given(elections(), st.sampled_from([2.0**-100, 3.0, 2.0**200]))
def test_the_order_of_voters_the_scale_of_weights_and_a_voter_of_no_weight_change_nothing(election, scale):
    reputations, weights, previous = election
    again = vote([previous, *reputations[::-1]], [0, *(scale * own for own in weights[::-1])], previous)
    assert again.tolist() == vote(*election).tolist()


@quick
@given(elections(), st.floats(0.05, 0.95), st.sampled_from([0, 1, 3, 8]))
def test_an_edge_that_every_ballot_keeps_outranks_one_that_none_does(election, keep, bits):
    rankings, weights, previous = election
    ballot = Ballot(len(previous), keep, bits)
    result = vote([ballot.reputations(ballot.pack(own)) for own in rankings], weights, previous)
    place = np.argsort(result)
    kept = set.intersection(*(set(own[ballot.cut :]) for own in rankings))
    dropped = set.intersection(*(set(own[: ballot.cut]) for own in rankings))
    assert all(place[good] > place[bad] for good in kept for bad in dropped)
    assert ballot.is_ranking(ballot.pack(result))


@quick
@given(st.integers(2, 200), st.sampled_from([0, 1, 3, 8]), st.data())
def test_a_ballot_with_one_edges_reputation_changed_is_no_ranking(edges, bits, draws):
    ballot = Ballot(edges, 0.5, bits)
    packed = ballot.pack(np.arange(edges))
    before = ballot.reputations(packed).copy()
    packed[draws.draw(st.integers(0, len(packed) - 1))] ^= 1 << draws.draw(st.integers(0, 7))
    # A bit of padding belongs to no edge.
    assert ballot.is_ranking(packed) == np.array_equal(ballot.reputations(packed), before)


@settings(max_examples=20)
@given(st.integers(50_000, 70_000), st.floats(0, 1), st.sampled_from([2, 100, 10**6]))
def test_the_threshold_is_the_sorted_score_at_any_cut(edges, share, distinct):
    scores = np.random.default_rng(edges).integers(distinct, size=edges).astype(np.float32)
    cut = int(share * (edges - 1))
    assert threshold(scores, cut) == np.sort(scores)[cut]
