"""Why a run ended, in a sentence that says what to change."""

from collections import Counter
from typing import Any

from broker.records import Ending, Fate
from scenarios.cast import Cast
from scenarios.journal import Journal

ADVICE = {
    "late": "Updates were not ready by the deadline: raise training.deadline, or see `roadfed check`.",
    "out-of-range": "Vehicles left coverage before they could upload: add RSUs, range or rate.",
    "invalid": "Updates were refused ({detail}).",
    "distrusted": "The defence refused every update.",
    "left-out": "Every vehicle was left out: lower attack.share.",
    "rsu-lost": "RSUs vanished with the updates that they held, or sent partials of the wrong size.",
    None: "No vehicle finished downloading the model: raise training.deadline, or see `roadfed check`.",
}


DROWNED = (
    " The noise leaves the model no better than chance. It needs more epsilon or records, or fewer weights."
)


def explain(journal: Journal, cast: Cast) -> str:
    assert journal.ended
    training, world = cast.scenario.training, cast.world
    done = f"{len(journal.rounds)} of {training.rounds} rounds"
    match ending_of(journal):
        case "rounds":
            missed = " The target was not reached." if training.target_accuracy or training.target_mae else ""
            return f"Finished {done}.{missed}{_if_fruitless(journal)}"
        case "target":
            mae = training.target_mae
            target = f"an error of {mae:g}" if mae else f"{training.target_accuracy:.2%}"
            return f"Reached {target} on the validation records after {done}."
        case "budget":
            return (
                f"Stopped after {done}: every holder has spent its privacy budget. "
                "To spread it over more rounds, raise privacy.participations."
            )
        case "world-ended" if (
            last := world.next_failures(world.tracks.duration - 1e-3).max()
        ) < journal.seconds:
            return f"Stopped after {done}: from {last:g} s to the world's end, an outage cut off every RSU."
        case "world-ended":
            return (
                f"Stopped after {done}: the world ended at {journal.seconds:.0f} s. "
                f"For more, use a longer trace or mobility.duration.{_if_fruitless(journal)}"
            )
        case "stalled":
            faults = " The [faults] may leave a round no chance." * cast.scenario.faults.are_any
            return f"Gave up after {done}.{faults}{_if_fruitless(journal)}"
        case "diverged":
            good = _last_good(journal)
            kept = f"that of round {good}, the last with finite outputs" if good else "the initial one"
            return (
                f"The model diverged: round {good + 1} and all after it gave NaN or infinity. "
                f"The model kept is {kept}. "
                "Lower training.learning_rate, or if vehicles attack, set defence.kind."
            )
        case "interrupted":
            return f"Interrupted after {done}."
        case "failed":
            return f"Failed after {done}: {journal.ended.detail}."


def ending_of(journal: Journal) -> Ending:
    """The cloud only knows that it got nothing. The RSUs' records say whether that was for NaN."""
    assert journal.ended
    if journal.ended.ending in ("rounds", "stalled", "world-ended"):
        fruitless = len(journal.rounds) - _last_good(journal)
        # A single round may be one attacker's doing.
        if fruitless >= min(2, len(journal.rounds)) > 0 and "NaN or infinity" in _commonest_loss(journal)[1]:
            return "diverged"
    return journal.ended.ending


def _last_good(journal: Journal) -> int:
    return max((done.round for done in journal.rounds if done.updates), default=0)


def _commonest_loss(journal: Journal) -> tuple[Fate | None, str]:
    """Since the last round that accepted an update: the fate, and a detail of it."""
    last_good = _last_good(journal)
    lost = [seen for seen in journal.fates() if seen.round > last_good and seen.fate in ADVICE]
    cause = Counter(seen.fate for seen in lost).most_common(1)[0][0] if lost else None
    return cause, next((seen.detail for seen in lost if seen.fate == cause), "")


def _if_fruitless(journal: Journal) -> str:
    """If the last rounds accepted nothing, how many they were and the commonest cause."""
    if (last_good := _last_good(journal)) == len(journal.rounds):
        return ""
    cause, detail = _commonest_loss(journal)
    since = f"since round {last_good}" if last_good else "in any round"
    advice = "Lower training.learning_rate. " * ("NaN or infinity" in detail)
    return f" No update was accepted {since}. {ADVICE[cause].format(detail=detail)} {advice}".rstrip()


def has_failed(summary: dict[str, Any], learns: bool) -> bool:
    """Whether the run was cut short, or was to learn and learnt nothing."""
    return summary.get("ending") in ("stalled", "diverged", "interrupted", "failed") or (
        learns and not summary.get("updates_accepted")
    )
