import re
import sys
from pathlib import Path

import numpy as np
import pytest

from roadfed import InputError
from scenarios.traces import spill


def mapped_bytes():
    sizes = re.findall(r"Rss(?:File|Shmem):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * sum(map(int, sizes))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_pass_over_a_column_keeps_its_changes_but_not_its_pages():
    column = spill.Column(float)
    for _ in range(10):
        column.extend(np.ones(1_000_000))
    before, most = mapped_bytes(), 0
    for own in spill.blocks(column.array):
        column.array[own] += 2
        most = max(most, mapped_bytes() - before)
    assert most < 20e6
    assert column.array.sum() == 30_000_000
    assert mapped_bytes() - before > 60e6


def test_rows_are_moved_sampled_and_bounded_across_blocks(monkeypatch):
    monkeypatch.setattr(spill, "BLOCK", 2)
    column = spill.Column(float, (2,))
    column.extend([[3, -3], [0, 0], [4, -4], [1, -1], [2, -2]])
    spill.scatter(column.array, np.array([3, 0, 4, 1, 2]))
    assert spill.take(column.array, np.array([1, 2, 4])).tolist() == [[1, -1], [2, -2], [4, -4]]
    assert spill.bounds(column.array).tolist() == [[0, -4], [4, 0]]


def test_a_temporary_folder_that_fails_is_named_as_the_cause(trace, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="temporary folder.*TMPDIR"):
        trace("t,x,y\n0,500,0\n1,510,0")
