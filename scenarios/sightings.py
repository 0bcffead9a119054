"""What each tier has said of each update. The highest tier's last word stands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from broker.records import UpdateSeen
from scenarios.tape import MOST_LOOSE, seal, unseal

AFTERTHOUGHT = -1
"""The tier of an entry that stands only if there is no other."""

Word: TypeAlias = tuple[int, UpdateSeen]
Words: TypeAlias = dict[tuple[str, int, str], Word]


@dataclass
class Sightings:
    loose: dict[int, Words] = field(default_factory=dict)
    """By the version of the model that the updates were made for, as is `sealed`."""
    sealed: dict[int, bytes] = field(default_factory=dict)

    def add(self, tier: int, seen: UpdateSeen) -> None:
        _merge(self.loose.setdefault(seen.round, {}), [(tier, seen)])

    def tidy(self, before: int) -> None:
        """Seal the versions that little more will be said of."""
        if sum(map(len, self.loose.values())) > MOST_LOOSE:
            for version in [version for version in self.loose if version < before]:
                self.sealed[version] = seal(self._of(version))
                del self.loose[version]

    def copy(self) -> "Sightings":
        """Each copy is one step to other threads. In this order, what is sealed meanwhile is not missed."""
        return Sightings({n: words.copy() for n, words in self.loose.copy().items()}, self.sealed.copy())

    def by_version(self) -> Iterator[tuple[int, Iterable[Word]]]:
        for version in sorted(self.loose.keys() | self.sealed.keys()):
            yield version, self._of(version)

    def _of(self, version: int) -> Iterable[Word]:
        words: Words = {}
        if block := self.sealed.get(version):
            _merge(words, ((tier, UpdateSeen(*values)) for tier, values in unseal(block)))
        _merge(words, self.loose.get(version, {}).values())
        return words.values()


def _merge(words: Words, later: Iterable[Word]) -> None:
    for tier, seen in later:
        # An edge round is one RSU's own, and a vehicle that has started again may join it at two.
        key = seen.vehicle, seen.edge_round, seen.rsu if seen.edge_round else ""
        if key not in words or tier >= max(words[key][0], 0):
            words[key] = tier, seen
