"""What keeps a peer from taking a live node's time and memory: an allowance, a backlog and a tally."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from broker.errors import ProtocolError, Reason
from broker.records import Refused

MESSAGES_A_SECOND = 2000
"""From one sender to one node, beyond those that the node has asked for."""
BYTES_A_MESSAGE = 1000
"""A payload that is refused counts as a message for every so many bytes, because it was slow to read."""
PEER_BACKLOG, LINK_BACKLOG = (1000, 16 * 2**20), (20_000, 256 * 2**20)
"""The messages and bytes that may wait in one direction."""
TALLY_EVERY = 1.0
LONGEST_TEXT = 200

Decoded = TypeVar("Decoded")


class Allowance:
    """Each sender's messages in the present second. It holds no names, and forgets all every second."""

    def __init__(self, rate: float = MESSAGES_A_SECOND) -> None:
        self._rate, self._used, self._since = rate, Counter[int](), time.monotonic()

    def read(self, sender: str, payload: bytes, decode: Callable[[bytes], Decoded]) -> Decoded:
        """Raises `ProtocolError`, unread, once the sender has had its share."""
        self._charge(sender, 1)
        if self._used[hash(sender)] > self._rate:
            raise ProtocolError(f"more than {self._rate:g} messages a second", "flood")
        try:
            return decode(payload)
        except ProtocolError:
            self._charge(sender, len(payload) // BYTES_A_MESSAGE)
            raise

    def expect(self, sender: str, messages: int) -> None:
        self._charge(sender, -messages)

    def _charge(self, sender: str, messages: int) -> None:
        if (now := time.monotonic()) - self._since >= 1:
            self._used, self._since = Counter(), now
        self._used[hash(sender)] += messages


class Backlog:
    """The messages that wait on a link in one direction: for airtime, or for the broker to take them."""

    def __init__(self) -> None:
        self._waiting: dict[str | None, tuple[int, int]] = {}
        """By peer, and under None for all together."""

    def add(self, peer: str, size: int) -> Callable[[], None] | None:
        """Returns what to call when the message has stopped waiting, or None if there is no room for it."""
        for key, (most_messages, most_bytes) in ((peer, PEER_BACKLOG), (None, LINK_BACKLOG)):
            messages, held = self._waiting.get(key, (0, 0))
            if messages >= most_messages or held + size > most_bytes:
                return None
        self._change(peer, 1, size)
        return partial(self._change, peer, -1, -size)

    def _change(self, peer: str, count: int, size: int) -> None:
        for key in (peer, None):
            messages, held = self._waiting.pop(key, (0, 0))
            if messages + count:
                self._waiting[key] = messages + count, held + size


class Tally:
    """Puts a node's first refusal of a kind on record at once, and those that follow once a second."""

    def __init__(self, record: Callable[[Refused], None]) -> None:
        self._record = record
        self._timers: dict[Reason, asyncio.TimerHandle] = {}
        self._untold: dict[Reason, Refused] = {}

    def add(self, refused: Refused) -> None:
        reason = refused.reason
        if first := self._untold.get(reason):
            self._untold[reason] = replace(first, count=first.count + refused.count)
        else:
            sender, detail = refused.sender[:LONGEST_TEXT], refused.detail[:LONGEST_TEXT]
            self._untold[reason] = replace(refused, sender=sender, detail=detail)
        if reason not in self._timers:
            self._tell(reason)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        untold, self._untold, self._timers = self._untold, {}, {}
        for refused in untold.values():
            self._record(refused)

    def _tell(self, reason: Reason) -> None:
        self._timers.pop(reason, None)
        if refused := self._untold.pop(reason, None):
            self._timers[reason] = asyncio.get_running_loop().call_later(TALLY_EVERY, self._tell, reason)
            self._record(refused)
