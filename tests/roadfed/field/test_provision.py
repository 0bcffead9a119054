import os
import re
import shutil
import stat
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import tomlkit
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from broker.topics import address
from learning.errors import InputError
from roadfed.field import certificates
from roadfed.field.authority import Authority
from roadfed.field.bundle import Address, Bundle, key_file
from roadfed.field.inventory import MACHINE_KEYS, machine_names
from roadfed.field.membership import add, revoke
from roadfed.field.provision import provision

LAB = """\
# The lab's own.
brokers = "per-rsu"

[machines.server]
central = true
host = "Server.lab.example"
rsus = ["roof"]
position = [53.3, -6.2]

[machines.pole]
host = "192.0.2.7"
port = 8884
rsus = ["north", "south"]
position = [53.4, -6.3]

[machines.jetson]
vehicles = ["bus", "taxi"]  # On the desk.
locate = "gpsd"
epsilon = 3

[machines.pi]
vehicles = 10  # For timing.
"""
SERVER = '[machines.s]\ncentral = true\nhost = "h"\n'
HOSTILE = ["../../x", "a/b", "+", "#", "%u", "cloud", "x\nuser cloud", "$(id)'\"\\", "Bus", "bus", "車\x1b"]
PAGE = Path(__file__).resolve().parents[3] / "docs/testbed.md"


@pytest.fixture
def make(tmp_path):
    def make(text=LAB, out=tmp_path / "lab"):
        (tmp_path / "in.toml").write_text(text, encoding="utf-8")
        provision(tmp_path / "in.toml", out)
        return out

    return make


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def certificate(testbed, machine, identity):
    file = key_file(identity) if identity else "broker/server.pem"
    return x509.load_pem_x509_certificate((testbed / "bundles" / machine / file).read_bytes())


def revoked(testbed, machine="server"):
    listed = x509.load_pem_x509_crl((testbed / "bundles" / machine / "broker/crl.pem").read_bytes())
    return {entry.serial_number for entry in listed}


def test_each_bundle_says_what_the_inventory_does(make):
    testbed = make()
    assert machine_names(testbed) == ["server", "pole", "jetson", "pi"]
    server, pole, jetson, pi = (Bundle(testbed / "bundles" / n).manifest for n in machine_names(testbed))
    central, roadside = Address(host="server.lab.example", port=8883), Address(host="192.0.2.7", port=8884)
    assert (server.broker, pole.broker, jetson.broker, jetson.central) == (central, roadside, None, central)
    assert jetson.roadside == {"roof": central, "north": roadside, "south": roadside}
    assert jetson.positions == {"roof": (53.3, -6.2), "north": (53.4, -6.3), "south": (53.4, -6.3)}
    assert (jetson.limits.epsilon, jetson.limits.locate, pi.limits.epsilon) == (3, "gpsd", None)
    assert (pole.rsus, pi.vehicles[0], pi.vehicles[-1]) == (("north", "south"), "pi-01", "pi-10")
    assert jetson.valid_until - jetson.valid_from == pytest.approx(timedelta(826), abs=timedelta(minutes=1))
    operator = Bundle(testbed / "operator")
    assert (operator.manifest.machine, operator.brokers()) == ("operator", [central, roadside])
    assert set(contents(operator.path)) == {"bundle.toml", "ca.pem", key_file("cloud")}


def test_by_default_only_the_central_machine_has_a_broker(make):
    testbed = make(LAB.replace('brokers = "per-rsu"', ""))
    assert [folder.parent.name for folder in testbed.glob("bundles/*/broker")] == ["server"]
    assert Bundle(testbed / "bundles/pole").manifest.roadside == {}


@pytest.mark.parametrize(
    ("host", "listeners"),
    [
        ("lab.example", ["8883"]),
        ("localhost", ["8883 127.0.0.1"]),
        ("::1", ["8883 127.0.0.1", "8883 ::1"]),
    ],
)
def test_a_broker_known_by_loopback_listens_nowhere_else(make, host, listeners):
    text = (make(SERVER.replace('"h"', f'"{host}"')) / "bundles/s/broker/mosquitto.conf").read_text()
    assert re.findall(r"^listener (.*)", text, re.MULTILINE) == listeners
    assert text.count("require_certificate true") == len(listeners)


def test_keys_are_private_and_each_is_in_one_place(make):
    before = os.umask(0)
    try:
        testbed = make()
    finally:
        os.umask(before)
    files = contents(testbed)
    keys = {name: data.partition(b"PRIVATE KEY")[2] for name, data in files.items() if b"PRIVATE KEY" in data}
    # The CA, the cloud, 2 brokers, 4 machines, 3 RSUs and 12 vehicles.
    assert len(set(keys.values())) == len(keys) == 23
    assert {stat.S_IMODE((testbed / name).stat().st_mode) for name in keys} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in testbed.rglob("*") if path.is_dir()} == {0o700}
    assert [name for name, data in files.items() if keys["authority/ca.key"] in data] == ["authority/ca.key"]


def test_a_certificate_has_one_purpose(make):
    testbed = make()
    temporary = x509.load_pem_x509_certificate(Authority(testbed / "authority").issue_temporary("rsu:r1"))
    purposes = [
        list(held.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value)
        for held in (certificate(testbed, "pole", None), certificate(testbed, "pole", "rsu:north"), temporary)
    ]
    assert purposes == [[ExtendedKeyUsageOID.SERVER_AUTH], *2 * [[ExtendedKeyUsageOID.CLIENT_AUTH]]]
    assert temporary.not_valid_after_utc < datetime.now(timezone.utc) + timedelta(days=8)
    assert "rsu:r1" not in (testbed / "authority/issued.json").read_text()


def test_provisioning_again_changes_nothing(make):
    testbed = make()
    revoke(testbed, "bus")
    before = contents(testbed)
    assert provision(testbed / "testbed.toml", testbed) == ["server", "pole", "jetson", "pi"]
    assert contents(testbed) == before


def test_what_leaves_the_inventory_is_revoked_but_its_ledgers_stay(make):
    testbed = make()
    gone = [("pole", i) for i in (None, "machine:pole", "rsu:north", "rsu:south")] + [
        ("jetson", "vehicle:taxi")
    ]
    serials = {certificate(testbed, *holder).serial_number for holder in gone}
    for name in ("state/ledger", "files/model.py"):
        (testbed / "bundles/pole" / name).parent.mkdir()
        (testbed / "bundles/pole" / name).write_text("mine")
    bus = certificate(testbed, "jetson", "vehicle:bus")
    make(re.sub(r"\[machines.pole\].*?\n\n", "", LAB, flags=re.DOTALL).replace(', "taxi"', ""))
    assert revoked(testbed) == serials
    assert contents(testbed / "bundles/pole") == {"state/ledger": b"mine", "files/model.py": b"mine"}
    assert not (testbed / "bundles/jetson" / key_file("vehicle:taxi")).exists()
    assert certificate(testbed, "jetson", "vehicle:bus") == bus


def test_a_vehicle_that_moves_leaves_no_valid_key_behind(make):
    testbed = make()
    old = certificate(testbed, "jetson", "vehicle:taxi")
    make(LAB.replace(', "taxi"', "").replace("port = 8884", 'port = 8884\nvehicles = ["taxi"]'))
    assert revoked(testbed) == {old.serial_number}
    assert certificate(testbed, "pole", "vehicle:taxi").public_key() != old.public_key()


@pytest.mark.parametrize(("age", "renewed"), [(794, False), (796, True)])
def test_renewal_starts_30_days_before_the_end_and_revoking_covers_both(make, monkeypatch, age, renewed):
    with monkeypatch.context() as patch:
        then = certificates.now() - timedelta(days=age)
        patch.setattr(certificates, "now", lambda: then)
        testbed = make()
    old, authority = (
        certificate(testbed, "jetson", "vehicle:bus"),
        (testbed / "authority/ca.pem").read_bytes(),
    )
    make()
    new = certificate(testbed, "jetson", "vehicle:bus")
    assert (new != old, revoked(testbed)) == (renewed, set())
    assert (testbed / "bundles/jetson/ca.pem").read_bytes() == authority
    revoke(testbed, "bus")
    assert revoked(testbed) == revoked(testbed, "pole") == {old.serial_number, new.serial_number}


def test_a_damaged_key_is_replaced_but_a_damaged_authority_never(make):
    testbed = make()
    (testbed / "bundles/jetson" / key_file("vehicle:bus")).write_text("")
    make()
    assert certificate(testbed, "jetson", "vehicle:bus").subject.rfc4514_string() == "CN=vehicle:bus"
    (testbed / "authority/issued.json").write_text("[")
    with pytest.raises(InputError, match="is damaged. Restore it"):
        make()


def test_an_older_inventory_does_not_bring_a_revoked_vehicle_back(make):
    testbed = make()
    old = certificate(testbed, "jetson", "vehicle:bus")
    revoke(testbed, "bus")
    before = contents(testbed)
    elsewhere = LAB.replace('"bus", ', "").replace("vehicles = 10", 'vehicles = ["bus"]')
    for text in (LAB, elsewhere):
        with pytest.raises(InputError, match='revoked vehicles: "bus" on .* `roadfed testbed add`'):
            make(text)
    assert contents(testbed) == before
    add(testbed, "bus", "pi")
    assert (
        revoked(testbed) == {old.serial_number} != {certificate(testbed, "pi", "vehicle:bus").serial_number}
    )
    with pytest.raises(InputError, match='"bus" on jetson'):
        make()


def test_adding_and_revoking_keep_comments_and_other_vehicles_names(make):
    testbed = make()
    assert list(add(testbed, "van", "jetson")) == list(add(testbed, "van", "jetson")) == ["jetson"]
    assert list(add(testbed, "cart", "server")) == ["server"]
    assert list(revoke(testbed, "pi-03")) == list(revoke(testbed, "pi-03")) == ["server", "pole", "pi"]
    text = (testbed / "testbed.toml").read_text()
    assert re.findall("#.*", text) == re.findall("#.*", LAB)
    vehicles = {name: Bundle(testbed / "bundles" / name).manifest.vehicles for name in machine_names(testbed)}
    assert (vehicles["jetson"], vehicles["server"]) == (("bus", "taxi", "van"), ("cart",))
    assert (vehicles["pi"][:3], len(vehicles["pi"])) == (("pi-01", "pi-02", "pi-04"), 9)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (add, ("van", "jetsom"), 'no machine "jetsom". Did you mean jetson?'),
        (add, ("bus", "pi"), '"bus" is already on jetson'),
        (add, ("v" * 57, "pi"), "too long for a certificate"),
        (add, ("\udcff", "pi"), "is not UTF-8 text"),
        (revoke, ("taxy",), 'no vehicle "taxy". Did you mean taxi?'),
    ],
)
def test_a_mistaken_change_changes_nothing(make, change, arguments, message):
    testbed = make()
    before = contents(testbed)
    with pytest.raises(InputError, match=re.escape(message)):
        change(testbed, *arguments)
    assert contents(testbed) == before


def test_any_text_can_name_a_node(make):
    machine = {"central": True, "host": "h", "rsus": HOSTILE}
    testbed = make(tomlkit.dumps({"brokers": "per-rsu", "machines": {"s": machine}}))
    broker = contents(testbed / "bundles/s/broker")
    for name in HOSTILE:
        add(testbed, name, "s")
    manifest = Bundle(testbed / "bundles/s").manifest
    assert list(manifest.vehicles) == list(manifest.roadside) == HOSTILE
    assert contents(testbed / "bundles/s/broker") == broker
    assert len({file.name.lower() for file in testbed.glob("bundles/s/keys/*")}) == 2 * len(HOSTILE) + 1
    for name in HOSTILE:
        (common,) = certificate(testbed, "s", address("vehicle", name)).subject
        assert re.fullmatch(r"vehicle:[\w.%]+", common.value, re.ASCII)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "each machine needs a table"),
        ("[[machines]]\nhost = 'h'", "each machine needs a table"),
        ("[machines.s", "is not valid TOML"),
        (SERVER + SERVER, "is not valid TOML"),
        ("broker = 'central'\n" + SERVER, "broker is not a setting. Did you mean brokers?"),
        ("brokers = 'many'\n" + SERVER, "should be 'central' or 'per-rsu'"),
        ("days = 0\n" + SERVER, "days = 0 should be greater than or equal to 1"),
        (SERVER + "days = 9", "It belongs above the first table"),
        (SERVER + "vehicle = 2", "machines.s.vehicle is not a setting. Did you mean vehicles?"),
        (SERVER + "[machines.pi.lab]", "a name with a dot needs quotes"),
        (SERVER + "[machines.S]", "s and S differ only in letter case"),
        (SERVER + "[machines.'..']", '".." cannot name a machine'),
        (SERVER + '[machines."a\\n"]', "cannot name a machine"),
        (SERVER + "[machines.t]\ncentral = true", "s and t have central = true"),
        ("[machines.s]", "no machine has central = true"),
        ("[machines.s]\ncentral = 'false'", "should be true or false"),
        ("[machines.s]\ncentral = true", "needs the host"),
        *[
            (SERVER.replace('"h"', host), "should be a host name or an IP address")
            for host in ('"h\\nallow_anonymous true"', '"h:8883"', '"-h"', '"10.0.0.256"', '"*.lab"', '""')
        ],
        (SERVER.replace('"h"', '"0.0.0.0"'), "by which the other machines reach this one"),
        *[
            (SERVER + f"ssh = {ssh}", "should be host, user@host")
            for ssh in ('"-oProxyCommand=x"', '"pi@-x"', '"pi; x"', '"pi -p 22"', '"$(x)"', '""')
        ],
        *[
            (SERVER + f"ssh = 'pi'\n{line}", "should be a path")
            for line in ('folder = "a\\nUser=root"', "folder = '~'", "folder = 'a:b'", "python = '-c'")
        ],
        (SERVER + "folder = '/opt/x'", "machines.s.folder needs ssh"),
        (SERVER + "ssh = 'a'\n[machines.t]\nssh = 'a'\nfolder = 'roadfed/s/'", "the same ssh and folder"),
        (f"brokers = 'per-rsu'\n{SERVER}[machines.t]\nhost = 'H'\nrsus = ['r']", "the same host and port"),
        *[(SERVER + f"vehicles = {v}", "or a number up to 10000") for v in ("-1", "true", "'bus'", "10001")],
        (SERVER + "vehicles = [' ']", "is blank"),
        (SERVER + f"rsus = ['{'é' * 11}']", "has 70 characters, and the limit is 64"),
        (SERVER + "vehicles = 2\n[machines.t]\nvehicles = ['s-2']", '"s-2" is already on s'),
        (SERVER + "position = [153.4, -6]", "should be [latitude, longitude]"),
        (SERVER + "epsilon = 0", "machines.s.epsilon = 0 should be greater than 0"),
        (SERVER + "rsus = ['north', 'b']\nreach = ['nort']", '"nort" is no RSU. Did you mean north?'),
        (SERVER + "rsus = ['r']\n[machines.t]\nlocate = 'gpsd'", "machines.s needs position"),
    ],
)
def test_a_bad_inventory_is_explained_and_nothing_is_written(make, tmp_path, text, message):
    with pytest.raises(InputError, match=f"in.toml.*{re.escape(message)}"):
        make(text)
    assert not (tmp_path / "lab").exists()


def test_a_folder_with_other_things_is_left_alone(make, tmp_path):
    with pytest.raises(InputError, match="neither empty nor a testbed"):
        make(out=tmp_path)
    with pytest.raises(InputError, match="is no testbed"):
        revoke(tmp_path, "bus")
    assert list(contents(tmp_path)) == ["in.toml"]


@pytest.mark.parametrize("remote", [False, True])
def test_systemd_reads_the_launchers_path_as_it_was_written(make, tmp_path, remote):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    odd = 'a b"%n$X'
    testbed = make(SERVER + remote * f"ssh = 'pi'\nfolder = '~/{odd}'", tmp_path / odd)
    unit = shutil.copy(testbed / "bundles/s/roadfed-s.service", tmp_path)
    places = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = ["systemd-analyze", "--user", "verify", unit]
    quiet = subprocess.run(command, env=places, capture_output=True, text=True)
    assert (quiet.returncode, "roadfed" in quiet.stderr) == (0, False), quiet.stderr
    told = subprocess.run(
        command, env=places | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True
    )
    # It quotes the argument for a shell, and turns $$ into $ only when it starts the program.
    path = f'{tmp_path}/a b\\"%n\\$\\$X{"" if remote else "/bundles/s"}/run'
    assert f'Command Line: /bin/sh "{path}"' in told.stdout


def test_the_manual_has_every_key_and_its_example_provisions(make):
    page = PAGE.read_text()
    assert set(MACHINE_KEYS) <= set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert len(machine_names(make(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]))) == 4
