"""Deployment through a real ssh and sshd on loopback. The machines' home and systemd are the test's own."""

import getpass
import os
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pytest
import tomlkit

from broker.mosquitto import HOMES, LOOPBACK, free_port
from learning.errors import InputError
from roadfed.field import delivery
from roadfed.field.bundle import Bundle, key_file
from roadfed.field.deploy import deploy
from roadfed.field.membership import add, revoke
from roadfed.field.provision import provision

SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
PermitUserRC no
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
SetEnv HOME={folder}/home PATH={folder}/programs:/usr/bin:/bin PIP_NO_INDEX=1
"""
CLIENT = """\
Host down
Port {closed}
Host *
HostName 127.0.0.1
Port {port}
User {user}
IdentityFile {folder}/user
IdentityAgent none
UserKnownHostsFile {folder}/known
GlobalKnownHostsFile /dev/null
HostKeyAlias board
"""
# Each notes its call, and fails if the home has a file such as `no-systemctl`.
RECORDER = 'echo "${0##*/} $*" >>"$HOME/calls"; [ ! -e "$HOME/no-${0##*/}" ]'
ODD_FOLDER = "my 'lab' \"$(touch hacked)\"; * %h"


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    program, ssh = (
        shutil.which("sshd", path=os.pathsep.join([*os.get_exec_path(), *HOMES])),
        shutil.which("ssh"),
    )
    if not (program and ssh):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenSSH's server is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Root's sshd insists on it, and only its service makes it.
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "server").write_text(SERVER.format(folder=folder, port=port))
    script(folder / "wrapper/ssh", f'exec {shlex.join([ssh, "-F", str(folder / "client")])} "$@"')
    for name in ("systemctl", "loginctl"):
        script(folder / "programs" / name, RECORDER)
    command = [program, "-D", "-f", folder / "server", "-E", folder / "log"]
    # A port that is bound and not listened on refuses connections, and can be nobody else's.
    with socket.socket() as closed, subprocess.Popen(command) as server:
        closed.bind((LOOPBACK, 0))
        settings = {"port": port, "closed": closed.getsockname()[1], "user": getpass.getuser()}
        (folder / "client").write_text(CLIENT.format(folder=folder, **settings))
        try:
            while not ((folder / "log").exists() and "listening" in (folder / "log").read_text()):
                assert server.poll() is None, "sshd did not start"
                time.sleep(0.01)
            yield folder
        finally:
            server.terminate()


@pytest.fixture
def home(sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd / 'wrapper'}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "requirements.txt").touch()
    monkeypatch.setattr(delivery, "REQUIREMENTS", tmp_path / "requirements.txt")
    shutil.rmtree(sshd / "home", ignore_errors=True)
    (sshd / "home").mkdir()
    return sshd / "home"


@pytest.fixture
def make(tmp_path):
    def make(**machines):
        machines = {"server": {"central": True, "host": "server.example"}} | machines
        (tmp_path / "in.toml").write_text(tomlkit.dumps({"brokers": "per-rsu", "machines": machines}))
        provision(tmp_path / "in.toml", tmp_path / "lab")
        return tmp_path / "lab"

    return make


def contents(folder, *but):
    files = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    return {str(file): (folder / file).read_bytes() for file in files if file.parts[0] not in but}


def deployed(*arguments, install=False, **options):
    outcomes = deploy(*arguments, install=install, **options)
    assert all(outcome.done for outcome in outcomes.values()), outcomes
    return {name: outcome.message for name, outcome in outcomes.items()}


def test_a_machine_gets_its_bundle_the_files_and_the_package_and_is_started(home, make, tmp_path):
    testbed = make(pi={"ssh": "board", "vehicles": 2, "rsus": ["r"], "host": "pi.example"})
    (tmp_path / "images/cats").mkdir(parents=True)
    (tmp_path / "images/cats/1.png").write_text("cat")
    (tmp_path / "v2.py").write_text("model")
    (tmp_path / "model.py").symlink_to("v2.py")
    messages = deployed(testbed, [tmp_path / "model.py", tmp_path / "images"])
    there = home / "roadfed/pi"
    assert contents(there, "lib") == contents(testbed / "bundles/pi")
    files = {"model.py": b"model", "images/cats/1.png": b"cat"}
    assert contents(there / "files") == contents(testbed / "bundles/server/files") == files
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("roadfed/**/*")} == {0o600, 0o700}
    assert not list(there.rglob("__pycache__"))
    probe = (
        "import importlib.metadata as m, roadfed, broker.topics as t, cloud, learning, rsu_edge, scenarios, "
        "vehicle_obu; print(m.version('roadfed'), t.__file__)"
    )
    # -S hides the installed copy. The bundle's broker folder must not hide ours.
    found = subprocess.check_output(
        [sys.executable, "-S", "-c", probe], cwd=there, env={"PYTHONPATH": there / "lib"}
    )
    assert found.decode().split() == [version("roadfed"), str(there / "lib/broker/topics.py")]
    assert (home / "calls").read_text().splitlines()[1:] == [
        f"systemctl --user enable --force {there}/roadfed-pi.service",
        "systemctl --user restart roadfed-pi.service",
        f"loginctl --no-ask-password enable-linger {getpass.getuser()}",
    ]
    assert messages["pi"] == "Started as roadfed-pi.service."
    assert f"Start it with {testbed}/bundles/server/run" in messages["server"]


def test_deploying_again_removes_stale_keys_and_code_and_keeps_the_rest(home, make, tmp_path):
    testbed = make(pi={"ssh": "board", "vehicles": ["bus", "taxi"], "rsus": ["r"], "host": "pi.example"})
    (tmp_path / "data").mkdir()
    (tmp_path / "data/old").touch()
    deployed(testbed, [tmp_path / "data", tmp_path / "in.toml"])
    there = home / "roadfed/pi"
    (there / "state").mkdir()
    for name in ("state/ledger", "lib/roadfed/stale.py"):
        (there / name).write_text("kept?")
    (tmp_path / "data/old").rename(tmp_path / "data/new")
    (home / "no-loginctl").touch()
    make(pi={"ssh": "board", "vehicles": ["bus"]})
    messages = deployed(testbed, [tmp_path / "data"], ["pi"])
    assert contents(there, "lib", "state") == contents(testbed / "bundles/pi")
    assert set(contents(there / "files")) == {"data/new", "in.toml"}
    assert contents(there / "state") == {"ledger": b"kept?"}
    assert not (there / "lib/roadfed/stale.py").exists()
    assert list(messages) == ["pi"]
    assert "sudo loginctl enable-linger" in messages["pi"]


def test_odd_paths_stay_paths_and_without_systemd_the_launcher_is_named(home, make):
    script(home / "my python", 'printf "%s\\n" "$PWD" "$PYTHONPATH" "$*"')
    (home / "no-systemctl").touch()
    message = deployed(make(pi={"ssh": "board", "folder": f"~/{ODD_FOLDER}", "python": "~/my python"}))["pi"]
    there = home / ODD_FOLDER
    assert message.endswith(f"by hand: {there}/run")
    assert not list(home.rglob("hacked"))
    started = subprocess.check_output([there / "run"], env={"HOME": home, "PATH": os.defpath}, text=True)
    assert started.splitlines() == [str(there), f"{there}/lib", "-m roadfed node ."]


def test_a_local_launcher_uses_the_python_that_provisioned_it(make, tmp_path, monkeypatch):
    script(tmp_path / "this python", 'echo "$PWD $*"')
    monkeypatch.setattr(sys, "executable", str(tmp_path / "this python"))
    bundle = make() / "bundles/server"
    assert subprocess.check_output([bundle / "run"], text=True) == f"{bundle} -m roadfed node .\n"


def test_requirements_are_installed_once_and_again_when_they_change(home, make, tmp_path):
    testbed, there = make(pi={"ssh": "board", "python": sys.executable}), home / "roadfed/pi"
    deployed(testbed, install=True)
    assert "include-system-site-packages = true" in (there / "venv/pyvenv.cfg").read_text()
    (there / "venv/bin/python").unlink()
    script(there / "venv/bin/python", 'echo "$2" >>"$HOME/modules"; echo "No wheel for it" >&2; exit 1')
    deployed(testbed, install=True)
    assert not (home / "modules").exists()
    (tmp_path / "requirements.txt").write_text("# Another release's.\n")
    for _ in range(2):
        outcome = deploy(testbed)["pi"]
        assert not outcome.done
        assert outcome.message.startswith("No wheel for it\npip could not install")
    subprocess.run([there / "run"], env={"HOME": home, "PATH": os.defpath}, capture_output=True)
    assert (home / "modules").read_text().split() == ["pip", "pip", "roadfed"]


def test_each_failure_is_explained_and_stops_no_other_machine(home, make):
    (home / "work/lib").mkdir(parents=True)
    (home / "work/lib/thesis").write_text("mine")
    script(home / "python2", "printf '\\033[2J' >&2; exit 1")
    testbed = make(
        off={"ssh": "down"},
        busy={"ssh": "board", "folder": "work"},
        old={"ssh": "board", "python": "~/python2"},
    )
    outcomes = deploy(testbed)
    assert [name for name, outcome in outcomes.items() if outcome.done] == ["server"]
    assert "Connection refused. `ssh down` must log in" in outcomes["off"].message
    assert "holds lib, and is not this machine's bundle" in outcomes["busy"].message
    assert "python2 is not Python 3.10 or later" in outcomes["old"].message
    assert "\x1b" not in outcomes["old"].message
    assert contents(home / "work") == {"lib/thesis": b"mine"}


def test_a_delivery_that_is_cut_short_changes_nothing(home, make, tmp_path):
    testbed = make(pi={"ssh": "board"})
    deployed(testbed)
    before = contents(home / "roadfed")
    make(pi={"ssh": "board", "vehicles": 1})
    (tmp_path / "requirements.txt").unlink()
    assert "Cannot send it" in deploy(testbed)["pi"].message
    assert contents(home / "roadfed") == before


def test_revoking_reaches_each_broker_or_says_where_the_vehicle_still_gets_in(home, make):
    testbed = make(
        north={"ssh": "board", "host": "north.example", "rsus": ["n"]},
        south={"ssh": "down", "host": "south.example", "rsus": ["s"]},
        pi={"ssh": "board", "vehicles": ["bus"]},
        idle={"ssh": "down"},
    )
    deployed(testbed, machines=["north", "pi"])
    crl, calls = home / "roadfed/north/broker/crl.pem", (home / "calls").read_text()
    before = crl.read_bytes()
    outcomes = revoke(testbed, "bus")
    assert {n: o.done for n, o in outcomes.items()} == {
        "server": True,
        "north": True,
        "south": False,
        "pi": True,
    }
    assert outcomes["south"].message.startswith('"bus" can still get in at its broker')
    assert before != crl.read_bytes() == (testbed / "authority/crl.pem").read_bytes()
    assert not (home / "roadfed/pi" / key_file("vehicle:bus")).exists()
    assert [(name, o.done) for name, o in add(testbed, "van", "pi").items()] == [("pi", True)]
    assert Bundle(home / "roadfed/pi").manifest.vehicles == ("van",)
    assert (home / "roadfed/pi" / key_file("vehicle:van")).exists()
    assert (home / "roadfed/pi/lib/roadfed/cli.py").exists()
    assert (home / "calls").read_text() == calls


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["absent.py"], "does not exist"),
        (["in.toml", "other/in.toml"], "would have the same name"),
        *[([path], "would give the testbed's keys away") for path in (".", "lab", "lab/operator", "other")],
    ],
)
def test_files_that_cannot_be_sent_are_refused(make, tmp_path, files, message):
    testbed = make()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/in.toml").touch()
    (tmp_path / "other/link").symlink_to(testbed / "authority/ca.key")
    with pytest.raises(InputError, match=message):
        deploy(testbed, [tmp_path / file for file in files])
    assert not (testbed / "bundles/server/files").exists()


def test_an_unknown_machine_or_an_edit_that_was_not_provisioned_is_refused(make):
    testbed = make(jetson={"vehicles": 1})
    with pytest.raises(InputError, match="Did you mean jetson"):
        deploy(testbed, machines=["jetsn"])
    text = (testbed / "testbed.toml").read_text()
    for edited in (text + "epsilon = 1\n", text.partition("[machines.jetson]")[0]):
        (testbed / "testbed.toml").write_text(edited)
        with pytest.raises(InputError, match="has changed since it was provisioned. First run: roadfed prov"):
            deploy(testbed)
    (testbed / "testbed.toml").write_text(text + "# Only a comment.\n")
    assert list(deployed(testbed)) == ["server", "jetson"]
