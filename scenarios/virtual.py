"""The virtual driver: carries out the nodes' actions on SimPy's clock."""

from dataclasses import dataclass, field

from broker.contract import (
    Action,
    CancelTimer,
    Connect,
    Disconnect,
    Event,
    JobDone,
    Keep,
    Persist,
    Record,
    Resumed,
    RunJob,
    Send,
    SetTimer,
    Started,
    Stopped,
    Subscribe,
    TimerFired,
)
from broker.node import CourierNode
from broker.topics import BACKHAUL, CLOUD
from cloud.node import Cloud
from cloud.standing import Standing
from scenarios import workshop
from scenarios.cast import Cast
from scenarios.changes import Move, Switch
from scenarios.clock import Agenda, Clock
from scenarios.journal import Journal
from scenarios.medium import Rerate, Through
from scenarios.network import Frame, Lapsed, Network, NetworkState
from scenarios.scribe import Scribe
from scenarios.traffic import Traffic


@dataclass
class Resident:
    """A node, and what the driver owes it."""

    node: CourierNode
    timers: dict[str, int] = field(default_factory=dict)
    links: dict[str, Connect] = field(default_factory=dict)
    jobs: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Alarm:
    address: str
    name: str


@dataclass(frozen=True)
class JobDue:
    address: str
    number: int


@dataclass(frozen=True)
class TrafficChanges:
    pass


@dataclass
class State:
    """All of a virtual run that is not fixed by its scenario. See `snapshot` for saving it."""

    journal: Journal
    agenda: Agenda = field(default_factory=Agenda)
    network: NetworkState = field(default_factory=NetworkState)
    traffic: Traffic = field(default_factory=Traffic)
    residents: dict[str, Resident] = field(default_factory=dict)
    jobs: dict[int, workshop.Job] = field(default_factory=dict)
    jobs_started: int = 0
    severed: set[str] = field(default_factory=set)
    """The RSUs whose backhaul is down."""
    standing: Standing | None = None
    """What the cloud has kept."""


class Simulation:
    def __init__(self, cast: Cast, scribe: Scribe, state: State | None = None) -> None:
        """Starts a run, or goes on from a restored `state`, whose journal the scribe then keeps."""
        self.state = state or State(scribe.journal)
        scribe.journal = self.state.journal
        self._cast, self._scribe = cast, scribe
        self.clock = Clock(self.state.agenda, self._happen)
        self.network = Network(self.state.network, cast.world, self.clock, scribe.journal, self._feed)
        if state is None:
            self._admit(CLOUD, cast.cloud())
            for rsu in cast.world.rsus:
                self._admit(rsu, cast.rsu(rsu, scribe.recall))
            self._await_traffic()
        elif CLOUD in state.residents:
            self._resume(state)

    def run(self) -> None:
        """Until the run ends, whatever ends it."""
        journal = self.state.journal
        try:
            while journal.ended is None:
                rounds = len(journal.rounds)
                self.clock.step()
                if len(journal.rounds) > rounds or journal.ended:
                    self._scribe.checkpoint(self.state, force=bool(journal.ended))
        finally:
            journal.seconds = self.clock.now
            for address in list(self.state.residents):
                self._feed(address, Stopped())

    def remove(self, address: str) -> None:
        """The node vanishes without a goodbye."""
        resident = self.state.residents[address]
        for link in resident.links:
            self.network.cut(address, link)
        self._feed(address, Stopped())
        for booking in resident.timers.values():
            self.clock.cancel(booking)
        del self.state.residents[address]

    def _resume(self, state: State) -> None:
        """A run that had all its rounds may have been given more."""
        ended, state.journal.ended = state.journal.ended, None
        cloud = state.residents[CLOUD].node
        self._feed(CLOUD, Resumed())
        if ended and isinstance(cloud, Cloud) and cloud.ending:
            state.journal.end(self.clock.now, ended)

    def _admit(self, address: str, node: CourierNode) -> None:
        self.state.residents[address] = Resident(node)
        self._feed(address, Started())

    def _happen(self, item: Frame | Through | Rerate | Lapsed | Alarm | JobDue | TrafficChanges) -> None:
        state = self.state
        match item:
            case Frame() | Through() | Rerate() | Lapsed():
                self.network.happen(item)
            case Alarm(address, name):
                del state.residents[address].timers[name]
                self._feed(address, TimerFired(name))
            case JobDue(address, number):
                job = state.jobs[number]
                if address in state.residents and number in state.residents[address].jobs:
                    state.residents[address].jobs.remove(number)
                    self._feed(
                        address,
                        JobDone(job, workshop.finish(self._cast, job, state.jobs.values(), state.journal)),
                    )
                del state.jobs[number]
            case TrafficChanges():
                change = state.traffic.advance(self._cast.timetable)
                self._move(change) if isinstance(change, Move) else self._switch(change)
                self._await_traffic()

    def _await_traffic(self) -> None:
        if (time := self.state.traffic.next_time(self._cast.timetable)) is not None:
            self.clock.after(time - self.clock.now, TrafficChanges())

    def _move(self, move: Move) -> None:
        vehicle = move.vehicle
        if vehicle not in self.state.residents:
            self.state.journal.vehicles_seen += 1
            self._admit(vehicle, self._cast.vehicle(vehicle, self._scribe.recall))
        for rsu in self.state.residents[vehicle].links if move.breaks else ():
            self.network.cut(vehicle, rsu)
        self._feed(vehicle, move.moved)
        if move.is_last:
            self.remove(vehicle)

    def _switch(self, switch: Switch) -> None:
        state, rsu = self.state, switch.rsu
        if not switch.is_backhaul:
            if switch.works:
                self._admit(rsu, self._cast.rsu(rsu, self._scribe.recall, self.clock.now))
            else:
                self.remove(rsu)
        elif switch.works:
            state.severed.remove(rsu)
            if rsu in state.residents:
                self.network.connect(rsu, state.residents[rsu].links[BACKHAUL])
        else:
            state.severed.add(rsu)
            self.network.cut(rsu, BACKHAUL)

    def _feed(self, address: str, event: Event) -> None:
        resident = self.state.residents[address]
        for action in resident.node.handle(event, self.clock.now):
            self._perform(address, resident, action)

    def _perform(self, address: str, resident: Resident, action: Action) -> None:
        match action:
            case Send():
                self.network.send(address, action)
            case SetTimer(name, delay):
                self.clock.cancel(resident.timers.get(name))
                resident.timers[name] = self.clock.after(delay, Alarm(address, name))
            case CancelTimer(name):
                self.clock.cancel(resident.timers.pop(name, None))
            case Record(entry):
                self._scribe.record(address, self.clock.now, entry)
            case Subscribe():
                self.network.subscribe(address, action)
            case Connect(link):
                resident.links[link] = action
                if not (link == BACKHAUL and address in self.state.severed):
                    self.network.connect(address, action)
            case Disconnect(link):
                del resident.links[link]
                self.network.disconnect(address, link)
            case RunJob(job):
                self.state.jobs_started += 1
                self.state.jobs[self.state.jobs_started] = job
                resident.jobs.add(self.state.jobs_started)
                self.clock.after(workshop.duration(self._cast, job), JobDue(address, self.state.jobs_started))
            case Persist(name, data):
                self._scribe.persist(name, data)
            case Keep(standing):
                self.state.standing = standing
