"""Records kept compressed once there are many, so that a run of days needs little more memory."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import msgpack

from broker.contract import Seconds
from broker.messages import Plan
from broker.records import Answered, Learnt, TransferEnded, Worked

MOST_LOOSE = 256
BUILDERS: dict[str, Callable[..., Any]] = {
    "transfers": TransferEnded,
    "answers": Answered,
    "jobs": Worked,
    "lessons": lambda plan, *rest: Learnt(Plan(*plan), *rest),
}

T = TypeVar("T")


def seal(rows: Iterable[Any]) -> bytes:
    """A record becomes its values in order, so a new field must come last and have a default."""
    return zlib.compress(msgpack.packb(list(rows), default=lambda entry: list(vars(entry).values())), 1)


def unseal(block: bytes) -> Any:
    return msgpack.unpackb(zlib.decompress(block), use_list=False)


@dataclass
class Tape(Generic[T]):
    """Who recorded what, and when, in order."""

    kind: str
    parts: tuple[list[bytes], list[tuple[str, Seconds, T]]] = field(default_factory=lambda: ([], []))
    """The sealed blocks and the loose rows. They are replaced as one, since another thread copies them."""
    latest: Seconds = 0.0
    count: int = 0

    def append(self, node: str, now: Seconds, entry: T) -> None:
        blocks, loose = self.parts
        loose.append((node, now, entry))
        self.latest, self.count = now, self.count + 1
        if len(loose) >= MOST_LOOSE:
            self.parts = [*blocks, seal(loose)], []

    def copy(self) -> "Tape[T]":
        blocks, loose = self.parts
        return replace(self, parts=(blocks, loose.copy()))

    def __iter__(self) -> Iterator[tuple[str, Seconds, T]]:
        (blocks, loose), build = self.parts, BUILDERS[self.kind]
        for block in blocks:
            for node, now, values in unseal(block):
                yield node, now, build(*values)
        yield from loose

    def __len__(self) -> int:
        return self.count
