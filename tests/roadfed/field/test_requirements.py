from pathlib import Path

import pytest
import tomlkit
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[3]
NOT_ON_A_BOARD = {"cloudpickle", "cryptography", "loky", "plotly", "pyproj", "simpy"}


@pytest.fixture
def board():
    lines = (ROOT / "roadfed/field/requirements.txt").read_text().splitlines()
    return {Requirement(line) for line in lines if line and not line.startswith("#")}


@pytest.fixture
def needed():
    project = tomlkit.parse((ROOT / "pyproject.toml").read_text()).unwrap()["project"]
    return {each for each in map(Requirement, project["dependencies"]) if each.name not in NOT_ON_A_BOARD}


def test_a_board_has_the_projects_dependencies_with_the_same_floors(board, needed):
    assert needed - board == set()


def test_its_other_lines_add_no_package_and_raise_no_floor(board, needed):
    for limit in board - needed:
        assert limit.name in {each.name for each in needed}
        assert {clause.operator for clause in limit.specifier} <= {"<", "!="}


@pytest.mark.parametrize(
    ("machine", "kernel", "allowed"),
    [("aarch64", "6.6.51+rpt-rpi-v8", False), ("aarch64", "5.15.148-tegra", True), ("x86_64", "6.8.0", True)],
)
def test_only_arm_boards_without_a_gpu_are_kept_from_cuda_builds(board, machine, kernel, allowed):
    system = {"platform_machine": machine, "platform_release": kernel}
    lines = [each for each in board if each.name == "torch"]
    in_force = [each for each in lines if not each.marker or each.marker.evaluate(system)]
    assert all("2.11.0" in each.specifier for each in in_force) == allowed
