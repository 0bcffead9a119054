"""A run's scenario on its way to a worker, with the user's objects in it."""

import contextlib
import sys
from collections.abc import Collection
from typing import Any

import cloudpickle

from learning.errors import InputError
from learning.given import Given
from roadfed.identity import settings_of
from roadfed.sweeps.grid import Grid


def pickled(value: Any, modules: Collection[str]) -> bytes:
    """Code from `modules` goes along, since a worker may have none of it, or another edit."""
    own = {name for name in modules if name in sys.modules} - cloudpickle.list_registry_pickle_by_value()
    # A module can hold what no pickle can, such as a lock. Then it is left to the worker to import.
    with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
        for name in own:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps(value))
    return bytes(cloudpickle.dumps(value))


def require_picklable(grid: Grid) -> None:
    objects = {
        id(value.value): (key, value)
        for case in grid.cases
        for key, value in settings_of(case.scenario).items()
        if isinstance(value, Given)
    }
    for key, given in objects.values():
        try:
            pickled(given, grid.identities.objects.modules)
        except Exception as error:
            raise InputError(
                f"{key} = {given} cannot be sent to a worker: {error}. "
                "Have it open its files and make its locks when it is called."
            ) from error
