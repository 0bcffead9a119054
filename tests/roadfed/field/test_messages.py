"""Each way to be turned away by a broker gives a message that names the cause."""

import asyncio
import contextlib
import dataclasses
import ssl
from datetime import datetime, timedelta, timezone

import pytest
import trustme

from broker.mosquitto import free_port, mosquitto
from broker.mqtt import Connection, quietly
from roadfed import InputError
from roadfed.field import bundle as module
from roadfed.field.bundle import Bundle
from roadfed.field.membership import revoke
from tests.roadfed.field.lab import Lab, on_loopback

NOW = datetime.now(timezone.utc)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, {"server": on_loopback(central=True), "car": {"vehicles": ["a", "b"]}})


def broker(lab):
    home = lab.bundle("server")
    return mosquitto(
        (home / "broker/mosquitto.conf").read_text(), Bundle(home).manifest.broker.port, home=home
    )


def trouble(endpoint, topic=None):
    async def first():
        told = asyncio.get_running_loop().create_future()

        def up():
            connection.publish(topic, b"", False) if topic else told.set_result("connected")

        connection = Connection(
            [endpoint], "test", None, False, up, lambda: None, lambda *_: None, told.set_result
        )
        running = asyncio.ensure_future(connection.run())
        try:
            return await asyncio.wait_for(told, 5)
        finally:
            connection.close()
            await running

    return asyncio.run(quietly(first()))


def test_a_revoked_certificate_a_missing_one_and_a_refused_publish(lab):
    car = Bundle(lab.bundle("car"))
    revoked, valid = (car.endpoint(f"vehicle:{name}", "rsu:r") for name in "ab")
    revoke(lab.path, "a")
    anonymous = ssl.create_default_context(cafile=lab.bundle("car") / "ca.pem")
    with broker(lab):
        assert trouble(valid) == "connected"
        assert "has been revoked" in trouble(revoked)
        assert "wants a client certificate" in trouble(dataclasses.replace(valid, tls=anonymous))
        assert "refused a message (Not authorized)" in trouble(valid, "roadfed/x/road/rsu:r/vehicle:a")
    assert "Nothing listens there" in trouble(valid)


@pytest.mark.parametrize(
    ("whose", "days", "message"),
    [
        ("broker", (2, 9), "not valid yet by this machine's clock, which says 20"),
        ("broker", (-9, -2), "Its certificate has expired, or this machine's clock is wrong"),
        ("client", (2, 9), "the broker's clock may be behind"),
        ("client", (-9, -2), "this certificate has expired"),
        ("stranger", (-1, 1), "does not know the authority"),
    ],
)
def test_certificates_out_of_their_time_or_of_another_authority(lab, tmp_path, whose, days, message):
    authority, port = trustme.CA(), free_port()
    times = {"not_before": NOW + timedelta(days[0]), "not_after": NOW + timedelta(days[1])}
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = authority.issue_cert("127.0.0.1", **times if whose == "broker" else {})
    server.private_key_and_cert_chain_pem.write_to_path(tmp_path / "s.pem")
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    issuer = trustme.CA() if whose == "stranger" else authority
    issuer.issue_cert("a", **times if whose == "client" else {}).configure_cert(context)
    endpoint = dataclasses.replace(
        Bundle(lab.bundle("car")).endpoint("vehicle:a", "rsu:r"), port=port, tls=context
    )
    settings = (
        "cafile ca.pem\ncertfile s.pem\nkeyfile s.pem\nrequire_certificate true\nallow_anonymous true\n"
    )
    with mosquitto(f"listener {port} 127.0.0.1\n{settings}", port, home=tmp_path):
        assert message in trouble(endpoint)


@pytest.mark.parametrize(
    ("days", "message"), [(0, None), (-3000, "clock says .* before its certificates"), (3000, "expired on")]
)
def test_a_node_checks_its_clock_against_its_certificates(lab, monkeypatch, days, message):
    class Shifted(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    monkeypatch.setattr(module, "datetime", Shifted)
    with pytest.raises(InputError, match=message) if message else contextlib.nullcontext():
        assert Bundle(lab.bundle("car")).check_clock() is None
