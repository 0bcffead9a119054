"""`roadfed audit`: attacks on a scenario's result, to set beside the epsilon that it states."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import logsumexp

from cloud.node import MODEL_FILE
from learning.arrays import Array
from learning.cores import single_threaded_torch
from learning.errors import InputError
from learning.privacy.evidence import CONFIDENCE, attack_rates, epsilon_lower_bound, likelihood_ratios
from learning.score import Score
from learning.streams import stream
from roadfed import budget
from roadfed.canaries import Silence, canary_scores
from roadfed.trials import Trials, played
from scenarios.cast import Cast
from scenarios.schema import Scenario

MOST_SUSPECTS, LEAST_SUSPECTS = 10_000, 20
BEYOND_DOUBT = 0.9999
"""The confidence of an accusation. At 95%, chance alone would accuse a tight mechanism now and then."""


def audit(
    scenario: Scenario, shadows: int = 4, canaries: int = 1000, on_run: Callable[[], object] | None = None
) -> dict[str, Any]:
    """The figures of `roadfed audit`. It takes `shadows + 3` virtual runs, and calls `on_run` after each."""
    if shadows < 4 or shadows % 2 or not 10 <= canaries <= 100_000:
        raise InputError(
            "The audit takes an even number of shadow models from 4 on, and 10 to 100,000 canaries."
        )
    done, rng = on_run or (lambda: None), stream(scenario.seed, "audit")
    with single_threaded_torch():
        trials = Trials(scenario)
        cast = trials.cast(scenario.seed)
        suspects = _suspects(cast, rng)
        member = rng.permutation(len(suspects)) % 2 == 0
        _leave_out(cast, suspects[~member])
        journal = played(cast)
        done()
        learner, weights = cast.learner, safetensors.numpy.load(journal.files[MODEL_FILE])
        records = learner.data.train.subset(suspects)
        target, test = (learner.trainer.evaluate(weights, own) for own in (records, learner.data.test))
        epsilon = delta = None
        if learner.privacy:
            epsilon, delta = (
                float(budget.spending(cast, journal)["epsilon"].iloc[-1]),
                learner.privacy.terms.delta,
            )

        # In pairs that disagree on every suspect, so that each is in half of the shadow models.
        halves = rng.random((shadows // 2, len(suspects))) < 0.5
        inside, seen = np.concatenate([halves, ~halves]), []
        for number, own in enumerate(inside):
            shadow = trials.cast(scenario.seed)
            _leave_out(shadow, suspects[~own])
            # The attacker knows the data and the initial model, but not the batches or the noise.
            shadow.learner.trainer.draws = f"shadow {number}"
            weights = safetensors.numpy.load(played(shadow).files[MODEL_FILE])
            seen.append(_confidence(learner.trainer.evaluate(weights, records)))
            done()
        ratios = likelihood_ratios(_confidence(target), np.array(seen), inside)

        scores, heads = canary_scores(trials.cast(scenario.seed), canaries)
        done()
        control, bare = trials.cast(scenario.seed), scores
        if control.learner.privacy:
            control.learner.privacy.cheats = dict.fromkeys(control.learner.shards, Silence)
            bare = canary_scores(control, canaries)[0]
        done()
    bound = epsilon_lower_bound(scores, heads, delta or 0.0)
    # Delta's allowance alone is more than that doubt, so it is made at the usual confidence.
    beyond_doubt = min(bound, epsilon_lower_bound(scores, heads, 0.0, BEYOND_DOUBT))
    return {
        "accuracy": test.accuracy,
        "mae": test.mae,
        "epsilon": epsilon,
        "delta": delta,
        "epsilon_lower_bound": bound,
        "bound_without_noise": epsilon_lower_bound(bare, heads, 0),
        "confidence": CONFIDENCE,
        "contradicts_epsilon": epsilon is not None and beyond_doubt > epsilon,
        "canaries": canaries,
        "members": int(member.sum()),
        "non_members": int((~member).sum()),
        "loss_threshold": attack_rates(-target.losses, member),
        "shadow_models": {"count": shadows, **attack_rates(ratios, member)},
    }


def _suspects(cast: Cast, rng: np.random.Generator) -> Array:
    """Half of the holders' records at most, so that the audited model is close to the scenario's."""
    held = np.unique(np.concatenate(list(cast.learner.shards.values())))
    if len(held) // 2 < LEAST_SUSPECTS:
        raise InputError(f"The audit needs the holders to have at least {2 * LEAST_SUSPECTS} records.")
    return np.sort(rng.permutation(held)[: min(len(held) // 2, MOST_SUSPECTS)])


def _leave_out(cast: Cast, rows: Array) -> None:
    trainer = cast.learner.trainer
    kept = {holder: ~np.isin(shard, rows) for holder, shard in cast.learner.shards.items()}
    trainer.moments = {holder: trainer.arrivals(holder)[own] for holder, own in kept.items()}
    trainer.shards = {holder: trainer.shards[holder][own] for holder, own in kept.items()}


def _confidence(score: Score) -> Array:
    """The log odds of the true class, which are close to normal over models; or the log of the error."""
    if not score.records.has_classes:
        return np.asarray(-np.log(score.losses + 1e-6))
    true = np.arange(score.outputs.shape[1]) == score.records.y[:, None]
    return np.asarray(score.outputs[true] - logsumexp(np.where(true, -np.inf, score.outputs), axis=1), float)


def describe(figures: dict[str, Any]) -> str:
    f = figures
    stated = "none: there is no privacy noise"
    if f["epsilon"] is not None:
        stated = f"epsilon {f['epsilon']:.3g}, delta {f['delta']:g}"
    lines = [
        f"Stated          {stated}",
        f"Canaries        epsilon is at least {f['epsilon_lower_bound']:.3g} ({CONFIDENCE:.0%} confidence)",
        *(
            f"{name:15} finds {f[key]['tpr_at_1pct_fpr']:.1%} of members at 1% false positives "
            f"(guessing finds 1%); AUC {f[key]['auc']:.3f}"
            for key, name in (("loss_threshold", "Loss threshold"), ("shadow_models", "Shadow models"))
        ),
    ]
    if f["epsilon"] is not None:
        lines.insert(2, f"{'':15} with the noise taken out, they show {f['bound_without_noise']:.3g}")
    if f["epsilon"] is not None and f["bound_without_noise"] <= f["epsilon"]:
        lines.append("So these canaries could not have contradicted the stated epsilon.")
    if f["contradicts_epsilon"]:
        lines.append("The canaries contradict the stated epsilon.")
    return "\n".join(lines)
