"""The page of a tuned budget agent."""

from cloud.policy import Policy
from roadfed.reports import privacy_figures
from roadfed.reports.page import page


def render_policy(policy: Policy) -> str:
    cards = {
        "episodes": str(len(policy.rewards)),
        "lowest and highest level": f"{policy.levels[0]:.3g}, {policy.levels[-1]:.3g}",
    }
    sections = {"Reward": ("", {"rewards": privacy_figures.rewards(policy.rewards)})}
    settings = "\n".join(f"{key} = {value}" for key, value in policy.tuned_for.items())
    return page(
        "A budget agent", "Exploration falls as the tuning goes on.", cards, sections, "Tuned for", settings
    )
