import threading
from concurrent.futures import Future

from learning.cores import share_of_cores, side_by_side
from roadfed.sweeps.dispatch import dispatch
from roadfed.sweeps.worker import Outcome


class Mortals:
    """Workers that nothing restarts. The order `deadly` ends one without a word."""

    def __init__(self, *names):
        self.names = list(names)

    def present(self):
        return list(self.names)

    def submit(self, worker, order):
        future = Future()
        if order == b"deadly":
            self.names.remove(worker)
        else:
            future.set_result(Outcome({"order": order}))
        return future


def test_a_deadly_run_lets_the_others_finish_before_it_takes_the_last_worker():
    outcomes = dict(dispatch(["deadly", "a", "b", "c", "d"], str.encode, Mortals("one", "two")))
    assert "worker died" in outcomes.pop("deadly").failure
    assert outcomes == {run: Outcome({"order": run.encode()}) for run in "abcd"}


def test_runs_that_no_worker_comes_for_fail_with_that_reason(caplog):
    outcomes = dict(dispatch(["a", "deadly", "b"], str.encode, Mortals("one"), patience=0.1))
    assert outcomes["a"].failure is None
    assert outcomes["b"].failure == outcomes["deadly"].failure == "There was no worker for 0.1 s."
    assert "Waiting" in caplog.text


def test_a_share_of_one_core_is_one_thread():
    def thread(_):
        threading.Event().wait(0.01)
        return threading.get_ident()

    with share_of_cores(1):
        assert len(set(side_by_side(thread, range(6)))) == 1
