"""Who attacks, and how an attack wraps the local step and the RSU's aggregate."""

import dataclasses
import functools
import threading
from collections.abc import Sequence

import numpy as np

from learning import plugins
from learning.algorithm import Algorithm
from learning.arrays import Arrays
from learning.attacks.attack import Attack
from learning.attacks.hiding import BiasedNoise, NoiseHiding
from learning.attacks.rankings import NearCut, ReverseRank
from learning.attacks.records import Backdoor, LabelFlip, LeftOut
from learning.attacks.weights import LittleIsEnough, SignFlip
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.privacy.gradients import GradientNoise
from learning.privacy.mechanism import Mechanism
from learning.records import Records
from learning.settings import AttackSettings
from learning.streams import stream
from learning.task import Task

BUILT_IN = {
    "none": Attack,
    "left-out": LeftOut,
    "label-flip": LabelFlip,
    "backdoor": Backdoor,
    "reverse-rank": ReverseRank,
    "near-cut": NearCut,
    "sign-flip": SignFlip,
    "little-is-enough": LittleIsEnough,
    "noise-hiding": NoiseHiding,
}
COLLUDERS = 5
"""How many attackers pool their honest updates for a round's forgery. They need not be in range."""


class Adversary:
    def __init__(
        self, algorithm: Algorithm, settings: AttackSettings, rsus: Sequence[str], privacy: Mechanism | None
    ) -> None:
        """`rsus` are those that relay vehicles' updates. RSUs that hold data attack as any holder does."""
        self._privacy = privacy
        self._algorithm, self._settings, self._seed = algorithm, settings, algorithm.trainer.seed
        with plugins.blamed_on(settings.kind, "setting up the attack"):
            self.attack: Attack = plugins.find(settings.kind, BUILT_IN)(algorithm, settings)
            if not isinstance(self.attack, Attack):
                raise InputError(f"{settings.kind} must be a subclass of roadfed.Attack.")
            self._tier = "vehicle" if settings.tier == "rsu" and not rsus else settings.tier
            chosen = self._choose(rsus if self._tier == "rsu" else list(algorithm.trainer.shards))
            self.vehicles, self.rsus, self.paths = (
                chosen if self._tier == tier else frozenset[str]() for tier in ("vehicle", "rsu", "path")
            )
            if isinstance(self.attack, NoiseHiding) and privacy:
                # Gamma bounds what shows in an upload, so a round's steps share it.
                gamma = self.attack.gamma / max(privacy.terms.steps, 1)
                privacy.cheats = dict.fromkeys(self.vehicles, functools.partial(BiasedNoise, gamma=gamma))
            self.left_out = chosen if settings.kind == "left-out" else frozenset[str]()
            if self.vehicles and self.attack.poisons:
                self._poison()
        self._forgery: tuple[int, Arrays] = 0, {}
        self._forging = threading.Lock()

    def local_steps(self, tasks: Sequence[Task]) -> list[Arrays]:
        forgers = self.vehicles if self.attack.forges else ()
        honest = [task for task in tasks if task.vehicle not in forgers]
        trained = iter(self._algorithm.local_steps(honest) if honest else ())
        updates = (self._forged(task) if task.vehicle in forgers else next(trained) for task in tasks)
        return [
            self.shifted(task, update) if task.vehicle in self.paths else update
            for task, update in zip(tasks, updates, strict=True)
        ]

    def shifted(self, task: Task, update: Arrays) -> Arrays:
        """What `noise-hiding` makes of an update that passes through its hands."""
        assert isinstance(self.attack, NoiseHiding) and isinstance(self._privacy, GradientNoise)
        return self.attack.shifted(self._privacy, task, update)

    def forge(self, state: Arrays, honest: Sequence[Arrays]) -> Arrays:
        forged, last = self.attack.forge(state, honest), self._algorithm.trainer.anatomy.last_layer
        if self._settings.last_layer == "honest" and last:
            prefix = last.removesuffix("weight")
            return {**forged, **{name: own for name, own in honest[0].items() if name.startswith(prefix)}}
        return forged

    def _forged(self, task: Task) -> Arrays:
        """The same for all of a round's attackers, whichever of them take part and in either driver."""
        if self._privacy:
            # Nobody's records are read but those whose ledger pays for this update.
            return self.forge(task.state, self._algorithm.local_steps([task]))
        with self._forging:
            # After a first edge round, each RSU has a model of its own.
            if self._forgery[0] != task.round or task.edge_round:
                colluders = stream(self._seed, "colluders", task.round).permutation(sorted(self.vehicles))
                tasks = [
                    dataclasses.replace(task, vehicle=str(v), factor=1.0, number=0)
                    for v in colluders[:COLLUDERS]
                ]
                self._forgery = task.round, self.forge(task.state, self._algorithm.local_steps(tasks))
            return self._forgery[1]

    def _choose(self, members: Sequence[str]) -> frozenset[str]:
        """A larger share keeps the attackers of a smaller one, and every attack has the same ones."""
        settings, attack = self._settings, self.attack
        if settings.kind == "none":
            return frozenset()
        if "share" not in settings.model_fields_set:
            raise InputError(f"attack.kind is {settings.kind}, but nobody attacks: set attack.share.")
        if isinstance(attack, NoiseHiding):
            self._check_hiding()
        elif not (attack.forges or attack.poisons or settings.kind == "left-out"):
            raise InputError(f"{settings.kind} must define poison or forge.")
        elif self._tier == "path":
            raise InputError('Only noise-hiding attacks on the path. Set attack.tier = "vehicle" or "rsu".')
        elif not attack.forges and self._tier == "rsu":
            raise InputError(
                f'{settings.kind} needs training records, and an RSU has none. Set attack.tier = "vehicle".'
            )
        if not attack.forges and settings.last_layer == "honest":
            raise InputError(f"{settings.kind} forges nothing, so attack.last_layer does not apply to it.")
        count = int(settings.share * len(members) + 0.5)
        if settings.kind == "little-is-enough" and self._tier == "vehicle" and count == 1:
            raise InputError(
                "little-is-enough hides in the spread of attackers' updates, so it needs two or more."
            )
        if settings.kind == "little-is-enough" and self._tier == "vehicle" and self._privacy:
            raise InputError(
                "little-is-enough pools attackers' records, which their ledgers do not allow. "
                'With privacy, use noise-hiding, or set attack.tier = "rsu".'
            )
        if settings.share and not count:
            raise InputError(
                f"attack.share = {settings.share:g} of {len(members)} {settings.tier}s is nobody."
            )
        return frozenset(
            members[n] for n in stream(self._seed, "attackers").permutation(len(members))[:count]
        )

    def _check_hiding(self) -> None:
        if not self._privacy:
            raise InputError("noise-hiding needs noise to hide in: set privacy.mechanism.")
        uploads_noise = isinstance(self._privacy, GradientNoise) and isinstance(self._algorithm, FedAvg)
        if self._tier != "vehicle" and not uploads_noise:
            raise InputError(
                "With input noise or rank voting, no noised value leaves its holder. "
                'Set attack.tier = "vehicle" for noise-hiding.'
            )

    def _poison(self) -> None:
        """Shards may overlap, so attackers get poisoned copies and honest vehicles keep the originals."""
        trainer = self._algorithm.trainer
        clean, rows = trainer.records, np.unique(np.concatenate([trainer.shards[v] for v in self.vehicles]))
        poisoned = self.attack.poison(clean.subset(rows), stream(self._seed, "poison"))
        if (poisoned.x.shape, poisoned.y.shape) != ((len(rows), *clean.x.shape[1:]), rows.shape):
            raise InputError(
                f"{self._settings.kind}: poison must return one record for each that it was given."
            )
        x = np.concatenate([clean.x, poisoned.x], dtype=clean.x.dtype, casting="same_kind")
        trainer.records = Records(x, np.concatenate([clean.y, poisoned.y], dtype=clean.y.dtype))
        copies = {v: len(clean) + np.searchsorted(rows, trainer.shards[v]) for v in self.vehicles}
        trainer.shards = {**trainer.shards, **copies}
