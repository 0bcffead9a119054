"""A provisioned testbed on this machine, with each of its machines in a process of its own."""

import contextlib
import subprocess
import sys
from pathlib import Path

import tomlkit

from broker.mosquitto import free_port
from roadfed.field.provision import provision

ROADFED = [sys.executable, "-m", "roadfed"]
GIVEN = set()


def on_loopback(**more):
    # A port that nobody listens on yet can come up again.
    while (port := free_port()) in GIVEN:
        pass
    GIVEN.add(port)
    return {"host": "127.0.0.1", "port": port, **more}


class Lab(contextlib.AbstractContextManager):
    def __init__(self, folder, machines, **settings):
        self.path, self.processes = Path(folder) / "testbed", {}
        inventory = Path(folder) / "inventory.toml"
        inventory.write_text(tomlkit.dumps({**settings, "machines": machines}))
        self.machines = provision(inventory, self.path)

    def bundle(self, machine):
        return self.path / "bundles" / machine

    def give(self, *files):
        for machine in self.machines:
            (self.bundle(machine) / "files").mkdir(exist_ok=True)
            for file in map(Path, files):
                (self.bundle(machine) / "files" / file.name).write_bytes(file.read_bytes())

    def start(self, *machines, command=ROADFED):
        for machine in machines or self.machines:
            with (self.path.parent / f"{machine}.log").open("a") as log:
                self.processes[machine] = subprocess.Popen(
                    [*command, "node", self.bundle(machine)], stderr=log
                )

    def log(self, machine):
        return (self.path.parent / f"{machine}.log").read_text()

    def stop(self, machine):
        process = self.processes.pop(machine)
        process.terminate()
        return process.wait(15)

    def __exit__(self, *_):
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            process.wait(15)
