import re
from pathlib import Path

import pytest

from roadfed import Scenario, run

ROOT = Path(__file__).resolve().parents[2]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_settings_table_says_what_the_settings_classes_do():
    fields = {"seed": Scenario.model_fields["seed"]}
    for section, field in list(Scenario.model_fields.items())[1:]:
        fields |= {f"{section}.{name}": own for name, own in field.annotation.model_fields.items()}
    table = (ROOT / "docs/scenarios.md").read_text().partition("## Settings")[2].partition("##")[0]
    assert re.findall(r"^\| `(.+?)` \| `?(.*?)`? \| (.*) \|$", table, re.MULTILINE) == [
        (key, "" if f.default is None else str(f.default).removesuffix(".0"), f.description)
        for key, f in fields.items()
    ]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_python_examples_run(page):
    names = {}
    exec(examples(page)[0], names)
    assert names["result"].summary["ending"] == "rounds"


def test_the_plugin_examples_run_together(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("\n".join(examples("docs/plugins.md")))
    names = {
        "model.name": "build",
        "training.algorithm": "HalfStep",
        "mobility.kind": "one_road",
        "radio.kind": "stepped",
    }
    settings = {key: f"{file}:{name}" for key, name in names.items()} | {
        "mobility.duration": 100,
        "training.rounds": 3,
    }
    settings |= {"attack.kind": f"{file}:Noise", "attack.share": 0.2, "defence.kind": f"{file}:NormBound"}
    summary = run(Scenario.load("city", settings)).summary
    assert summary["updates_lost_by_fate"]["distrusted"] > 0
    assert (summary["engine"], summary["rounds"]) == ("cohort", 3)
    assert summary["accuracy"] > 0.6
