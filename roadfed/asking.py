"""Asking a live RSU for predictions over MQTT, as a vehicle does."""

import asyncio
import dataclasses
import json
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import aiomqtt
import filelock
import numpy as np

from broker import codec, topics
from broker.endpoint import Endpoint, parse_url
from broker.errors import BrokerError, ProtocolError
from broker.messages import Answer, Ask
from broker.mqtt import client_for
from broker.parcel import pack_arrays, unpack_arrays
from learning.arrays import Array
from learning.documents import read_json
from learning.errors import InputError, nearest
from scenarios.cast import Cast

LIVE_FILE = "live.json"
LOCK_FILE = ".live.lock"
"""Held while the run lasts. The system lets go of it however the run ends."""
PATIENCE = 5.0
MOST_A_REQUEST = 256


@dataclass(frozen=True)
class Service:
    """How to reach the RSUs of a live run. While that lasts, it is in its folder and its testbed's."""

    run: str
    rsus: list[str]
    input_shape: list[int]
    outputs: int
    private_broker: dict[str, object] | None
    """A user's own broker is never written down."""
    folder: str
    testbed: str | None

    @classmethod
    def of_run(
        cls, cast: Cast, name: str, folder: Path, private: Endpoint | None, testbed: Path | None
    ) -> "Service":
        data = cast.learner.data
        return cls(
            name,
            cast.world.sites.names,
            list(data.input_shape),
            data.outputs,
            {key: vars(private)[key] for key in ("host", "port", "username", "password")}
            if private
            else None,
            str(folder.resolve()),
            str(testbed.resolve()) if testbed else None,
        )

    @contextmanager
    def announced(self) -> Iterator[None]:
        with filelock.FileLock(Path(self.folder, LOCK_FILE)):
            try:
                for path in self._files:
                    # Readable by its owner alone, because it holds the private broker's password.
                    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as draft:
                        json.dump(dataclasses.asdict(self), draft)
                    Path(draft.name).replace(path)
                yield
            finally:
                for path in self._files:
                    path.unlink(missing_ok=True)
        Path(self.folder, LOCK_FILE).unlink(missing_ok=True)

    @classmethod
    def of(cls, folder: Path) -> "Service":
        try:
            service = cls(**read_json(folder / LIVE_FILE))
            was_killed = service._was_killed()
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f'{folder} is not the folder of a live run with edge.mode = "train" that is still going. '
                "Leave out --rsu to use its last model."
            ) from error
        if was_killed:
            with suppress(OSError):
                (folder / LIVE_FILE).unlink()
            raise InputError(f"The live run in {service.folder} was killed. Go on with it by --resume.")
        return service

    @property
    def _files(self) -> list[Path]:
        return [Path(folder, LIVE_FILE) for folder in (self.folder, self.testbed) if folder]

    def _was_killed(self) -> bool:
        if not (lock := Path(self.folder, LOCK_FILE)).exists():
            return True
        try:
            with filelock.FileLock(lock, timeout=0):
                return True
        except filelock.Timeout:
            return False

    async def ask(self, rsu: str, x: Array, broker: str | None) -> tuple[Array, list[float]]:
        """The model's outputs for `x`, and the seconds that each request took."""
        if rsu not in self.rsus:
            raise InputError(f"The run has no RSU {rsu}. {nearest(rsu, self.rsus)}")
        if not (broker or self.private_broker or self.testbed):
            raise InputError("The run is on a broker of your own. Name it again with --broker URL.")
        size = max(min(MOST_A_REQUEST, codec.MAX_CHUNK_BYTES // max(x[0].nbytes, 4 * self.outputs)), 1)
        me, peer = topics.address("vehicle", f"asker-{secrets.token_hex(4)}"), topics.address("rsu", rsu)
        outputs, seconds = [], []
        try:
            endpoint = self._endpoint(me, peer, broker)
            async with client_for(endpoint, secrets.token_hex(8)) as client:
                await client.subscribe(topics.topic(self.run, topics.ROAD, me, peer), qos=1)
                for serial, at in enumerate(range(0, len(x), size)):
                    began, ask = perf_counter(), Ask(serial, pack_arrays({"x": x[at : at + size]}))
                    await client.publish(
                        topics.topic(self.run, topics.ROAD, peer, me), codec.encode(ask), qos=1
                    )
                    answer = await asyncio.wait_for(_answer(client, serial), PATIENCE)
                    if answer.refusal:
                        raise InputError(f"RSU {rsu} refused: {answer.refusal}.")
                    outputs.append(unpack_arrays(answer.outputs)["outputs"])
                    seconds.append(perf_counter() - began)
        except asyncio.TimeoutError:
            raise InputError(f"RSU {rsu} did not answer in {PATIENCE:g} s. Is the run still going?") from None
        except (aiomqtt.MqttError, BrokerError, ProtocolError) as error:
            raise InputError(f"Cannot reach RSU {rsu}: {error}. Is the run still going?") from error
        return np.concatenate(outputs), seconds

    def _endpoint(self, me: str, rsu: str, broker: str | None) -> Endpoint:
        if self.testbed:
            from roadfed.field.testbed import Testbed

            return Testbed(Path(self.testbed)).endpoint(me, rsu)
        return parse_url(broker) if broker else Endpoint(**self.private_broker)  # type: ignore[arg-type]


async def _answer(client: aiomqtt.Client, serial: int) -> Answer:
    while True:
        message = codec.decode((await anext(client.messages)).payload)
        if isinstance(message, Answer) and message.serial == serial:
            return message
