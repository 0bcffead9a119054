"""`roadfed node`: keeps a machine's broker up, waits for runs, and plays its nodes' part in each."""

import asyncio
import contextlib
import hashlib
import logging
import math
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import torch

from broker import topics
from broker.bounds import Allowance
from broker.contract import Seconds
from broker.errors import BrokerError, ProtocolError
from broker.mosquitto import mosquitto
from broker.mqtt import Connection, quietly
from broker.records import Refused
from learning.cores import single_threaded_torch
from learning.errors import InputError
from roadfed.field import control
from roadfed.field.bundle import BROKER, KEYS, MANIFEST, STATE, Bundle
from roadfed.field.control import Pulse, Report, State
from roadfed.field.part import Part
from roadfed.locks import held
from scenarios.stage import allow_many_sockets

TAKEOVER: Seconds = 3.0
"""After so long without a pulse, a run gives way to another that has one."""
ABANDONED: Seconds = 600.0
"""Long, because a vehicle hears nothing between RSUs."""
ABANDONED_IN_REACH: Seconds = 60.0
MOST_ENTRIES = 2000

log = logging.getLogger("roadfed.node")


def serve(path: Path) -> None:
    """Until SIGTERM or Ctrl-C. A job that is still training then is left to the caller's exit."""
    Bundle(path).check_clock()
    allow_many_sockets()
    sys.dont_write_bytecode = True  # Cached bytecode would hide a file deployed within the same second.
    # Two would throw each other off the broker, and each spend the same budget.
    with held(path / STATE, f"The nodes of {path} are running already."), single_threaded_torch():
        loop = asyncio.new_event_loop()
        loop.run_until_complete(quietly(_serve(path)))


async def _serve(path: Path) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    broker = _Broker(path)
    with contextlib.closing(broker):
        while not stopping.is_set():
            # New keys or limits take effect without a restart by hand.
            stamp, agent = _stamp(path, MANIFEST, KEYS), Agent(Bundle(path))
            broker.keep_up(agent.bundle)
            async with agent.running():
                while not stopping.is_set() and (agent.is_busy or _stamp(path, MANIFEST, KEYS) == stamp):
                    with contextlib.suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(stopping.wait(), control.PULSE)
                    broker.keep_up(agent.bundle)
                    agent.forget_abandoned()
    log.info("Stopped.")


def _stamp(path: Path, *names: str) -> str:
    with contextlib.suppress(OSError):  # In the middle of a deployment.
        files = [
            file
            for name in names
            for file in sorted([path / name, *(path / name).glob("*")])
            if file.is_file()
        ]
        return control.digest(files)
    return ""


class _Broker:
    def __init__(self, path: Path) -> None:
        self._path, self._stack, self._stamp = path, contextlib.ExitStack(), ""
        self._is_alive: Callable[[], bool] = lambda: False

    def keep_up(self, bundle: Bundle) -> None:
        """A new list of revoked certificates restarts it, which also throws off those that are connected."""
        own, stamp = bundle.manifest.broker, _stamp(self._path, BROKER)
        if not own:
            self.close()
        elif stamp and (stamp != self._stamp or not self._is_alive()):
            self.close()
            try:
                configuration = (self._path / BROKER / "mosquitto.conf").read_text(encoding="utf-8")
                process = self._stack.enter_context(mosquitto(configuration, own.port, home=self._path))
            except (BrokerError, OSError) as error:
                raise InputError(f"The broker of {self._path} cannot run. {error}") from error
            self._stamp, self._is_alive = stamp, lambda: process.poll() is None
            log.info("The broker listens on port %d.", own.port)

    def close(self) -> None:
        self._stack.close()


class Agent:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self._me = bundle, topics.address("machine", bundle.manifest.machine)
        self._part: Part | None = None
        self._pulse: Pulse | None = None
        """The last of the run that it has a part in."""
        self._changed, self._said = asyncio.Event(), set[str]()
        self._allowance = Allowance()
        self._connected = math.inf
        """Since when."""
        self._device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
        endpoints = [bundle.login(self._me, broker) for broker in bundle.brokers()]
        identifier = hashlib.sha256(endpoints[0].secret).hexdigest()[:23]
        calls = self._link_up, self._link_down, self._hear, self._warn
        self._link = Connection(endpoints, identifier, None, False, *calls)
        control.build()

    @property
    def is_busy(self) -> bool:
        return bool(self._part and self._part.is_active)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        link, telling = (
            asyncio.ensure_future(self._link.run()),
            asyncio.ensure_future(self._tell_of_changes()),
        )
        try:
            yield
        finally:
            if part := self._part:
                part.end("failed", control.STOPPED)
                if self._pulse:
                    self._report(self._pulse)
                await part.ended()
            telling.cancel()
            self._link.close()
            await asyncio.wait([link], timeout=1)

    def forget_abandoned(self) -> None:
        if not self._part:
            return
        now, heard = time.monotonic(), self._part.last_pulse
        if now - heard > ABANDONED or now - max(heard, self._connected) > ABANDONED_IN_REACH:
            self._part.end("failed", "the operator fell silent")
            self._part = None

    def _link_down(self) -> None:
        self._said.clear()
        self._connected = math.inf

    def _link_up(self) -> None:
        self._connected = time.monotonic()
        log.info("%s is connected, and waits for runs.", self.bundle.manifest.machine)
        for recipient in (self._me, topics.EVERYONE):
            self._link.subscribe(control.topic(recipient, topics.CLOUD))

    def _warn(self, trouble: str) -> None:
        if trouble not in self._said and len(self._said) < control.MOST_TROUBLES:
            self._said.add(trouble)
            log.warning(trouble)

    def _hear(self, _: str, payload: bytes) -> None:
        try:
            message = self._allowance.read(topics.CLOUD, payload, control.decode_from_operator)
        except ProtocolError as error:
            self._warn(f"Refused what the operator sent ({error}). If it has another version, deploy again.")
            if self._part:
                self._part.refusals.add(Refused(error.reason, topics.CLOUD, str(error)))
            return
        part = self._part
        if isinstance(message, Pulse):
            if part and part.run == message.run:
                self._pulse = message
                part.hear(message)
            self._report(message)
        elif not (part and (part.run == message.run or self._is_taken)):
            if not self.bundle.manifest.nodes.issuperset(message.nodes):
                return  # The bundle that has them may be on its way. The operator asks again.
            if part:
                part.end("failed", "another run took its place")
            self._part, self._pulse = (
                Part(self.bundle, message, self._changed),
                Pulse(message.run, 0.0, None, False, {}),
            )

    @property
    def _is_taken(self) -> bool:
        return bool(
            self._part and self._part.is_active and time.monotonic() - self._part.last_pulse < TAKEOVER
        )

    async def _tell_of_changes(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            if self._pulse:
                self._report(self._pulse)

    def _report(self, pulse: Pulse) -> None:
        part = self._part if self._part and self._part.run == pulse.run else None
        state: State = part.state if part else "busy" if self._is_taken else "idle"
        report = Report(
            pulse.run,
            pulse.sent,
            part.life if part else "",
            state,
            part.detail[: control.LONGEST_TEXT] if part else "",
            control.build(),
            time.time(),
            self._device,
            dict(part.troupe.learner.elsewhere) if part and part.troupe else {},
            tuple(part.troubles) if part else (),
            part.counts if part else (0, 0, 0),
            part.first if part else 0,
            tuple(part.entries[:MOST_ENTRIES]) if part else (),
        )
        self._link.publish_if_room(control.topic(topics.CLOUD, self._me), control.encode_report(report))
