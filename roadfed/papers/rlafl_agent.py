"""The reward of RLaFL's budget agent while it is tuned."""

import pandas as pd

from cloud.policy import Policy
from learning.errors import InputError
from roadfed.durable import write_durably
from roadfed.papers.comparison import Row, Section, Spread, Table
from roadfed.papers.page import axis
from roadfed.papers.plots import lines
from roadfed.papers.study import Grid, Study
from roadfed.tuning import tune

HEADING = "The budget agent"
# Those of benchmarks/agent.py.
SETTINGS = {"privacy.epsilon": 3, "training.batch_size": 512}
QUICK = {"tune.episodes": 40}
FEW_RECORDS = (
    " With few records the attack can stop all learning. The reward is then its privacy term alone, and goes "
    "flat once the agent keeps to the lowest level."
)


def grid(quick: bool) -> Grid:
    return Grid("rlafl", SETTINGS | (QUICK if quick else {}), {"privacy.mechanism": "gaussian"})


def section(study: Study) -> Section:
    try:
        earned = {seed: _policy(study, seed).rewards for seed in study.seeds}
    except InputError as error:
        return study.left_out(HEADING, str(error), failed=True)
    scenario = study.scenario("agent")
    tenth = scenario.tune.episodes // 10
    rows = [
        Row(f"{name} {tenth} episodes", [Spread.of(sum(own[part]) / tenth for own in earned.values())])
        for name, part in (("first", slice(tenth)), ("last", slice(-tenth, None)))
    ]
    episodes = pd.concat(
        pd.DataFrame({"curve": name, "episode": range(1, len(own) + 1), "reward": rewards})
        for own in earned.values()
        for name, rewards in (
            (f"Mean of the last {tenth}", pd.Series(own).rolling(tenth, min_periods=1).mean()),
            ("Each episode", own),
        )
    )
    plot = lines(
        episodes, "curve", "episode", "reward", (axis("Episode of the tuning"), axis("Cumulative reward"))
    )
    note = (
        f"Ours: {scenario.tune.episodes} episodes of {study.describe('agent')}, with Gaussian noise up to "
        f"epsilon {scenario.privacy.epsilon:g}. The paper's reward formula was not available, so the agent "
        "is our reconstruction and its rewards have a scale of their own. We know none of the paper's."
    ) + FEW_RECORDS * study.quick
    return Section(HEADING, note, [Table("Cumulative reward", ["Our agent"], rows)], {"agent-reward": plot})


def _policy(study: Study, seed: int) -> Policy:
    file, scenario = study.folder / "agent" / f"policy-{seed}.json", study.scenario("agent", {"seed": seed})
    if not file.exists():
        with study.progress(f"agent, seed {seed}: episode", scenario.tune.episodes) as advance:
            policy = tune(scenario, lambda _, reward: advance(f"reward {reward:.2f}"))
        write_durably(file, policy.model_dump_json().encode())
    return Policy.load(file)
