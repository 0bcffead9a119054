"""A machine's ledgers: one folder for each run, and a cap on what all of them come to."""

import hashlib
import json
from pathlib import Path

from learning.errors import InputError
from roadfed.durable import write_durably
from roadfed.field.bundle import STATE, Bundle
from roadfed.field.control import Order
from scenarios.troupe import Troupe

SLACK = 1e-9


class Account:
    def __init__(self, bundle: Bundle, order: Order) -> None:
        self._limits, self._root = bundle.manifest.limits, bundle.path / STATE / "ledgers"
        self._rehearsal: dict[str, bytes] | None = None if order.own_data else {}
        """A timing study reads only data that the operator has, so it costs nothing and keeps no ledger."""
        # An order that repeats a run's name with other settings or shards is another run, and pays again.
        # More rounds are the same run: a ledger's own terms say how many releases its budget is spread over.
        training = order.settings.get("training")
        settings = order.settings | (
            {"training": training | {"rounds": 0}} if isinstance(training, dict) else {}
        )
        terms = repr((settings, order.records, order.holders, order.in_tranches))
        self._folder = self._root / f"{order.first_life}-{hashlib.sha256(terms.encode()).hexdigest()[:16]}"
        self._resumes = order.first_life if order.first_life != order.run else None

    def check(self, troupe: Troupe, holders: list[str]) -> None:
        """Raises `InputError` for a run that could take a holder beyond the machine's cap, or its own."""
        if self._resumes and set(self._root.glob(f"{self._resumes}-*")) - {self._folder}:
            raise InputError(
                "It began this run with other settings or records, so new ledgers would pay again."
            )
        cap, privacy = self._limits.epsilon, troupe.learner.privacy
        if cap is None or not holders or self._rehearsal is not None:
            return
        if not privacy:
            raise InputError(
                f"Its privacy cap is epsilon {cap:g}, and the scenario has no privacy.mechanism."
            )
        if troupe.learner.adversary.vehicles.intersection(holders):
            raise InputError(
                "It has a privacy cap, so its holders do not play attackers, who bend the noise."
            )
        spent = self._spent()
        for holder in holders:
            epsilon, delta = spent.get(holder, (0.0, 0.0))
            for name, used, asked, limit in (
                ("epsilon", epsilon, privacy.terms.epsilon, cap),
                ("delta", delta, privacy.terms.delta, self._limits.delta),
            ):
                if used + asked > limit * (1 + SLACK):
                    raise InputError(
                        f"Its privacy cap is {name} {limit:g}. {holder} has spent {used:g} in earlier runs, "
                        f"and this one asks for {asked:g}."
                    )

    def recall(self, name: str) -> bytes | None:
        if self._rehearsal is not None:
            return self._rehearsal.get(name)
        path = self._folder / Path(name).name
        return path.read_bytes() if path.exists() else None

    def persist(self, name: str, data: bytes) -> None:
        if self._rehearsal is not None:
            self._rehearsal[name] = data
            return
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        write_durably(self._folder / Path(name).name, data)

    def _spent(self) -> dict[str, tuple[float, float]]:
        """A run in which a holder released anything counts in full, and runs add up."""
        spent: dict[str, tuple[float, float]] = {}
        for path in self._root.glob("*/*.json"):
            if path.parent != self._folder:
                try:
                    ledger = json.loads(path.read_bytes())
                    epsilon, delta = spent.get(ledger["holder"], (0.0, 0.0))
                    spent[ledger["holder"]] = (
                        epsilon + ledger["terms"]["epsilon"],
                        delta + ledger["terms"]["delta"],
                    )
                except (OSError, ValueError, KeyError, TypeError) as error:
                    raise InputError(f"{path} is damaged, so what has been spent is unknown.") from error
        return spent
