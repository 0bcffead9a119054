import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learning.errors import InputError
from learning.partition import deal
from learning.records import DataSet, Records
from learning.settings import DataSettings

LABELS = np.arange(2000) % 10
DATA = DataSet(Records(LABELS[:, None], LABELS), Records(LABELS[:, None], LABELS), outputs=10)
KINDS = st.sampled_from(["iid", "dirichlet", "shards"])


@given(KINDS, st.integers(1, 1500), st.sampled_from([0.001, 0.1, 1.0, 100.0]))
def test_by_default_every_record_goes_to_exactly_one_holder(kind, vehicles, alpha):
    validation, shards = deal(DATA, vehicles, DataSettings(partition=kind, alpha=alpha), seed=1)
    assert len(shards) == vehicles
    assert min(map(len, shards)) >= 1
    assert sorted(np.concatenate([validation, *shards])) == list(range(2000))


@given(KINDS, st.integers(1, 300), st.integers(1, 200))
def test_shards_have_the_asked_size_and_no_validation_record(kind, vehicles, each):
    validation, shards = deal(DATA, vehicles, DataSettings(partition=kind, samples_per_vehicle=each), seed=1)
    assert [len(shard) for shard in shards] == [each] * vehicles
    assert not np.isin(np.concatenate(shards), validation).any()


@given(KINDS)
def test_more_vehicles_than_records_get_one_each(kind):
    assert {len(shard) for shard in deal(DATA, 5000, DataSettings(partition=kind), seed=1)[1]} == {1}


def share_of_commonest_class(**settings):
    shards = deal(DATA, 10, DataSettings(validation=0, **settings), seed=1)[1]
    return np.mean([np.bincount(LABELS[shard]).max() / len(shard) for shard in shards])


@pytest.mark.parametrize("each", [None, 100])
def test_skew_follows_alpha(each):
    assert share_of_commonest_class(partition="iid", samples_per_vehicle=each) < 0.2
    assert share_of_commonest_class(partition="dirichlet", alpha=1000.0, samples_per_vehicle=each) < 0.2
    assert share_of_commonest_class(partition="dirichlet", alpha=0.02, samples_per_vehicle=each) > 0.6


def test_two_shards_give_at_most_two_classes():
    shards = deal(DATA, 10, DataSettings(partition="shards", validation=0), seed=1)[1]
    assert max(len(set(LABELS[shard])) for shard in shards) == 2


@pytest.mark.parametrize("settings", [{"validation": 2000}, {"samples_per_vehicle": 1601}])
def test_asking_for_more_records_than_exist_is_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        deal(DATA, 3, DataSettings(**settings), seed=1)
