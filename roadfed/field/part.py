"""A machine's part in one run, from the order to the last entry."""

import asyncio
import logging
import secrets
import time
import traceback
from collections.abc import Coroutine
from functools import partial
from typing import Any

from broker.bounds import Tally
from broker.contract import Seconds
from broker.host import Services
from broker.records import Charged, Entry, Refused, Witnessed
from broker.topics import address, is_vehicle, name_of
from learning.cores import workers
from learning.errors import InputError
from roadfed.field.account import Account
from roadfed.field.bundle import Bundle
from roadfed.field.control import LONGEST_TEXT, MOST_TROUBLES, Order, Pulse, State
from roadfed.field.locating import Gpsd, locate
from roadfed.field.preparing import own_holders, prepare
from scenarios.stage import RunClock, Stage
from scenarios.troupe import Troupe

MOST_UNREPORTED = 100_000

log = logging.getLogger("roadfed.node")


class Part:
    def __init__(self, bundle: Bundle, order: Order, on_change: asyncio.Event) -> None:
        self.run, self.life, self.last_pulse = order.run, secrets.token_hex(6), time.monotonic()
        self.state: State = "preparing"
        self.detail, self.troubles = "", list[str]()
        self.entries: list[tuple[str, Seconds, Witnessed]] = []
        self.first = 0
        """How many entries the operator has, which are no longer kept."""
        self.troupe: Troupe | None = None
        self._bundle, self._order, self._changed, self._account = (
            bundle,
            order,
            on_change,
            Account(bundle, order),
        )
        self.refusals = Tally(self._refuse)
        """Of messages to the machine itself."""
        self._charges: list[tuple[str, Charged]] = []
        """From before this life. The operator may have lost them, or never heard."""
        self._stage: Stage | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._closing: asyncio.Task[None] | None = None
        self._begin(self._prepare())

    @property
    def is_active(self) -> bool:
        return self.state in ("preparing", "ready", "running")

    @property
    def counts(self) -> tuple[int, int, int]:
        if not (stage := self._stage):
            return 0, 0, 0
        return (
            len(stage.vehicles_seen),
            stage.services.bytes_sent["vehicle"],
            stage.services.bytes_received["vehicle"],
        )

    def hear(self, pulse: Pulse) -> None:
        self.last_pulse, (life, heard) = (
            time.monotonic(),
            pulse.heard.get(self._bundle.manifest.machine, ("", 0)),
        )
        if life == self.life and self.first < heard <= self.first + len(self.entries):
            self.entries, self.first = self.entries[heard - self.first :], heard
        if self.troupe:
            self.troupe.learner.most_samples = pulse.most_samples
        if pulse.elapsed is not None and self.state == "ready":
            self.entries += [(holder, pulse.elapsed, charged) for holder, charged in self._charges]
            self._become("running")
            self._begin(self._perform(RunClock(self._order.speed, pulse.elapsed)))
        if pulse.is_over and self.state == "preparing":
            self.end("failed", "the run was over before it was ready")
        elif pulse.is_over:
            self.end("done")

    def end(self, state: State, detail: str = "") -> None:
        if self.is_active:
            for task in self._tasks:
                task.cancel()
            self.refusals.close()
            if self._stage:
                self._stage.stop()
                self._closing = asyncio.ensure_future(self._stage.close())
            self._become(state, detail)

    async def ended(self) -> None:
        if self._closing:
            await self._closing

    async def _prepare(self) -> None:
        def work() -> Troupe:
            troupe = prepare(self._bundle, self._order)
            self._account.check(troupe, own_holders(self._order))
            holders = (node for node in self._order.nodes if is_vehicle(node) != troupe.serves)
            self._charges = troupe.charges(holders, self._account.recall)
            return troupe

        thread = workers(1)
        try:
            self.troupe = await asyncio.get_running_loop().run_in_executor(thread, work)
        except InputError as error:
            self._become("refused", str(error))
        else:
            self._become("ready")
        finally:
            thread.shutdown(wait=False)

    async def _perform(self, clock: RunClock) -> None:
        assert self.troupe
        order, manifest, account = self._order, self._bundle.manifest, self._account
        calls = self._record, account.persist, self._fail, self._warn
        services = partial(Services, order.run, self._bundle.endpoint, clock, *calls, speed=order.speed)
        stage = self._stage = Stage(self.troupe, account.recall, services)
        if manifest.limits.locate != "scenario" and (vehicles := list(filter(is_vehicle, order.nodes))):
            gpsd = None
            if manifest.limits.locate == "gpsd":
                gpsd = Gpsd(manifest.limits.gpsd_port, partial(self._warn, "gpsd"))
                self._begin(gpsd.listen())
            rsus = order.relays or order.holders
            self._begin(locate(stage, manifest, vehicles, rsus, (order.reach, order.nearer), gpsd))
        await stage.play((node for node in order.nodes if not is_vehicle(node)), order.changes)

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._tasks.append(asyncio.ensure_future(work))
        self._tasks[-1].add_done_callback(check)

    def _record(self, node: str, now: Seconds, entry: Entry) -> None:
        if not (isinstance(entry, Witnessed) and self.is_active):
            return
        # What a holder has spent is never left out, and its ledger bounds how often it is told.
        if len(self.entries) < MOST_UNREPORTED or isinstance(entry, Charged):
            self.entries.append((node, now, entry))
        else:
            self._warn(node, f"{MOST_UNREPORTED} records wait for the operator, so later ones are dropped.")

    def _refuse(self, refused: Refused) -> None:
        now = self._stage.services.clock() if self._stage else 0.0
        self._record(address("machine", self._bundle.manifest.machine), now, refused)

    def _warn(self, node: str, trouble: str) -> None:
        if (
            self.is_active
            and len(self.troubles) < MOST_TROUBLES
            and not any(trouble in known for known in self.troubles)
        ):
            self.troubles.append(f"{name_of(node)}: {trouble}"[:LONGEST_TEXT])
            log.warning(self.troubles[-1])

    def _fail(self, error: BaseException) -> None:
        if self.is_active:
            log.error("".join(traceback.format_exception(error)))
            self.end("failed", f"{type(error).__name__}: {error}")

    def _become(self, state: State, detail: str = "") -> None:
        self.state, self.detail = state, detail
        log.info("Run %s: %s. %s", self.run, state, detail)
        self._changed.set()
