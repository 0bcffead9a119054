"""Faults that are not ours."""

from typing import Literal

Reason = Literal[
    "malformed",
    "too-large",
    "corrupt",
    "flood",
    "stranger",
    "unexpected",
    "old-round",
    "uninvited",
    "duplicate",
    "replay",
    "stray-chunk",
    "cut-off",
    "invalid",
    "sample-count",
]
"""Why a node refuses a message."""
ROUTINE: tuple[Reason, ...] = ("old-round", "uninvited", "duplicate", "stray-chunk", "cut-off")
"""Slow and broken links cause these between honest nodes."""


class ProtocolError(Exception):
    """A peer sent something that is no message of this protocol."""

    def __init__(self, message: str, reason: Reason = "malformed") -> None:
        super().__init__(message)
        self.reason: Reason = reason


class BrokerError(Exception):
    """The broker cannot be started, reached or used. The message says how to mend that."""
