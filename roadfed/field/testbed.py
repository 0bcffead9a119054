"""A provisioned testbed as its operator sees it: the machines, and a line to each."""

import asyncio
import contextlib
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from broker import topics
from broker.bounds import Allowance
from broker.endpoint import Endpoint
from broker.errors import ProtocolError
from broker.mqtt import Connection
from broker.records import Refused
from learning.errors import InputError
from roadfed.field import control
from roadfed.field.authority import Authority
from roadfed.field.bundle import MANIFEST, Address, Bundle, Manifest
from roadfed.field.control import Report
from roadfed.field.inventory import machine_names
from roadfed.field.provision import AUTHORITY_FOLDER, BUNDLES, OPERATOR


class Testbed:
    def __init__(self, path: Path) -> None:
        if not (path / OPERATOR / MANIFEST).is_file():
            raise InputError(f"{path} is no testbed. Make one with: roadfed provision TESTBED.toml --out DIR")
        self.path, self.operator = path, Bundle(path / OPERATOR)
        self.operator.check_clock()
        self.machines: dict[str, Manifest] = {
            name: Bundle(path / BUNDLES / name).manifest for name in machine_names(path)
        }

    def endpoint(self, node: str, link: str) -> Endpoint:
        """For a node in this process. An emulated one's certificate is on the disk only to be loaded."""
        if node == topics.CLOUD or node in self.operator.keys:
            return self.operator.endpoint(node, link)
        with tempfile.TemporaryDirectory() as folder:
            key = self.operator.keys[node] = Path(folder, "key.pem")
            key.write_bytes(Authority(self.path / AUTHORITY_FOLDER).issue_temporary(node))
            return self.operator.endpoint(node, link)


@dataclass(frozen=True)
class Heard:
    report: Report
    at: float
    """By the monotonic clock."""


class Line:
    """Through every broker at once, because a machine may be in reach of only one."""

    def __init__(
        self,
        testbed: Testbed,
        on_report: Callable[[str, Report], None],
        on_up: Callable[[], None],
        on_refused: Callable[[Refused], None] = lambda _: None,
    ) -> None:
        self._on_refused, self._allowance = on_refused, Allowance()
        self._testbed, self._on_report, self._on_up = testbed, on_report, on_up
        self.troubles: dict[Address, str] = {}
        """For each broker that cannot be used, why."""
        self.unreadable: set[str] = set()
        """The machines whose last message was no report of this version."""
        self._routes: dict[str, Connection] = {}
        self._links = [self._link(broker) for broker in testbed.operator.brokers()]

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        tasks = [asyncio.ensure_future(link.run()) for link in self._links]
        try:
            yield
        finally:
            for link in self._links:
                link.close()
            await asyncio.wait(tasks, timeout=1)

    def pulse(self, pulse: control.Pulse) -> None:
        payload = control.encode(pulse)
        for link in self._links:
            link.publish_if_room(control.topic(topics.EVERYONE, topics.CLOUD), payload)

    def send(self, machine: str, payload: bytes) -> None:
        self._routes[machine].publish_if_room(
            control.topic(topics.address("machine", machine), topics.CLOUD), payload
        )

    def _link(self, broker: Address) -> Connection:
        def up() -> None:
            self.troubles.pop(broker, None)
            link.subscribe(control.topic(topics.CLOUD, topics.ANYONE))
            self._on_up()

        def hear(topic: str, payload: bytes) -> None:
            machine = topics.name_of(sender := topics.sender_of(topic))
            if topics.role_of(sender) != "machine" or machine not in self._testbed.machines:
                self._on_refused(Refused("stranger", sender, "no machine of the testbed"))
                return
            try:
                report = self._allowance.read(sender, payload, control.decode_report)
            except ProtocolError as error:
                if error.reason == "malformed":
                    self.unreadable.add(machine)
                self._on_refused(Refused(error.reason, sender, str(error)))
                return
            self.unreadable.discard(machine)
            self._routes[machine] = link
            self._on_report(machine, report)

        endpoints = [self._testbed.operator.login(topics.CLOUD, broker)]
        link = Connection(
            endpoints,
            secrets.token_hex(11),
            None,
            False,
            up,
            lambda: None,
            hear,
            lambda why: self.troubles.update({broker: why}),
        )
        return link
