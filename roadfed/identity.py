"""What makes two scenarios the same: their settings, and the files and objects that these name."""

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from learning.given import Given
from learning.section import Section
from roadfed.fingerprint import Fingerprints, file_digest
from scenarios.schema import Scenario


class Identities:
    def __init__(self) -> None:
        self.objects = Fingerprints()
        self._file_digest = functools.cache(file_digest)

    def settings(self, scenario: Scenario) -> dict[str, Any]:
        """By key, as JSON keeps them. The seed is left out, and so is whatever is unset."""
        # Not through pydantic, which would keep only the objects' names.
        own = {
            key: f"{value} ({self.objects.of(value.value)[:16]})" if isinstance(value, Given) else value
            for key, value in settings_of(scenario).items()
        }
        plain: dict[str, Any] = json.loads(json.dumps(own, default=dict))
        return plain

    def files(self, scenario: Scenario) -> dict[str, str | None]:
        return {path: self._file_digest(path) for path in _paths(scenario)}

    def digest(self, scenario: Scenario) -> str:
        """Defaults are left out, so that a release with one more setting still finds its runs."""
        defaults = self._defaults
        own = {key: value for key, value in self.settings(scenario).items() if value != defaults.get(key)}
        return hashlib.sha256(json.dumps([own, self.files(scenario)]).encode()).hexdigest()[:12]

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        return self.settings(Scenario())


def settings_of(scenario: Scenario) -> dict[str, Any]:
    return {
        f"{section}.{name}": value
        for section, own in scenario
        if isinstance(own, Section)
        for name, value in own
        if value is not None
    }


def _paths(scenario: Scenario) -> Iterator[str]:
    """Validation has made every path absolute, also those that are a table's keys."""
    for value in settings_of(scenario).values():
        for text in value if isinstance(value, dict) else [value]:
            if isinstance(text, str) and (file := file_of(text)):
                yield file


def file_of(text: str) -> str | None:
    """The file or folder that a setting's value names, if it names one."""
    if not Path(text).is_absolute():
        return None
    file = text.rpartition(":")[0]
    return file if file.endswith(".py") else text
