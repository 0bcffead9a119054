import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_a_wheel_runs_outside_the_checkout_beside_the_users_own_scenarios_folder(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", site, wheel], check=True
    )
    (work / "scenarios").mkdir(parents=True)
    (work / "scenarios/__init__.py").write_text("raise SystemExit('the wrong package')")
    (work / "city").mkdir()
    options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}, "text": True}
    command = [site / "bin/roadfed", "run", "city", "--json", "--set", "training.rounds=2"]
    done = subprocess.run(command, check=True, capture_output=True, **options)
    assert json.loads(done.stdout)["rounds"] == 2
    assert str(site / "scenarios") in done.stderr
    assert str(ROOT / "scenarios") not in done.stderr
