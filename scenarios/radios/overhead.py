"""The bytes that MQTT 5 and TCP over IPv4 add to a message."""

import math

SEGMENT, HEADERS = 1448, 52
"""With TCP's timestamps, in a packet of 1,500 bytes."""
PUBACK = 4


def publish_bytes(topic: str, payload: int) -> int:
    """A PUBLISH of QoS 1: its type, its length, the topic, the packet's id and no properties."""
    body = 2 + len(topic) + 2 + 1 + payload
    return 1 + math.ceil(body.bit_length() / 7) + body


def wire_bytes(topic: str, payload: int) -> int:
    """With what comes back: the PUBACK, and TCP's acknowledgement of every second segment."""
    publish = publish_bytes(topic, payload)
    segments = math.ceil(publish / SEGMENT)
    return publish + PUBACK + HEADERS * (segments + segments // 2 + 1)
