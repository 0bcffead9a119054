import pytest

from broker.endpoint import parse_url
from broker.errors import BrokerError


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://lab", ("lab", 1883, None, None, False)),
        ("lab:1999", ("lab", 1999, None, None, False)),
        ("mqtts://ann:p%2Fw@[::1]/", ("::1", 8883, "ann", "p/w", True)),
    ],
)
def test_urls(url, expected):
    endpoint = parse_url(url)
    assert (
        endpoint.host,
        endpoint.port,
        endpoint.username,
        endpoint.password,
        bool(endpoint.tls),
    ) == expected


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:secret@lab",
        "mqtt://ann:secret/x@lab",
        "mqtt://ann:secret@lab:port",
        "mqtt://ann:secret@lab?ca=ca.pem",
        "mqtts://ann:secret@lab?ca=absent.pem",
        "mqtts://ann:secret@lab?insecure=1",
        "",
    ],
)
def test_a_bad_url_is_refused_without_showing_the_password(url):
    with pytest.raises(BrokerError) as refusal:
        parse_url(url)
    assert "secret" not in str(refusal.value)
