"""What can befall a message between its broker and its node."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from broker.codec import decode, encode
from broker.contract import Seconds
from broker.errors import ProtocolError
from broker.messages import Chunk, Message
from broker.parcel import Piece
from scenarios.faults.settings import FaultSettings

APART: Seconds = 1e-6
"""More than the clock rounds off, so that what was held keeps its order."""


@dataclass
class Mishaps:
    rng: np.random.Generator
    held_until: dict[str, Seconds] = field(default_factory=dict)
    """By client."""

    def delays(self, faults: FaultSettings, client: str, now: Seconds) -> list[Seconds]:
        """Of each copy that arrives. At 0, it is on time."""
        waits = self.held_until.pop(client, 0.0) + APART - now
        drop, duplicate, delay, reorder, *shares = self._draw(faults, now, 7)
        first, second, third = (share * faults.longest_delay for share in shares)
        if delay < faults.delay:
            waits = max(waits, first)
        if waits > APART / 2:
            self.held_until[client] = now + waits
        own = max(waits if client in self.held_until else 0.0, second if reorder < faults.reorder else 0.0)
        return [own] * (drop >= faults.drop) + [own + third] * (duplicate < faults.duplicate)

    def damaged(self, faults: FaultSettings, message: Message, now: Seconds) -> Message:
        """As the codec reads it. Raises `ProtocolError` if the codec notices."""
        if not isinstance(message, Chunk) or self._draw(faults, now, 1)[0] >= faults.corrupt:
            return message
        if message.piece.parcel.promise:
            # Training it now would change the cohorts, and with them the last bits of the model.
            message = replace(message, piece=Piece.of(bytes(message.piece.length)))
        payload = bytearray(encode(message))
        payload[self.rng.integers(len(payload))] ^= 1 << int(self.rng.integers(8))
        try:
            return decode(bytes(payload))
        except ProtocolError as error:
            raise ProtocolError(str(error), "corrupt") from error

    def _draw(self, faults: FaultSettings, now: Seconds, count: int) -> list[float]:
        is_over = faults.until is not None and now >= faults.until
        return [math.inf] * count if is_over else self.rng.random(count).tolist()
