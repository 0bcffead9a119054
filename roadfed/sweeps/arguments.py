"""Reading `--vary`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from learning.errors import InputError
from roadfed.options import typed as scalar

CLOSERS = {"[": "]", "{": "}", "(": ")"}


def read_vary(options: Sequence[str]) -> dict[str, list[Any]]:
    vary: dict[str, list[Any]] = {}
    for option in options:
        key, equals, text = (part.strip() for part in option.partition("="))
        if not (key and equals):
            raise InputError(f"--vary {option}: write it as KEY=A,B, such as training.epochs=1,2,5.")
        if key in vary:
            raise InputError(f"{key} is varied twice. Give all its values to one --vary.")
        try:
            vary[key] = [_together(part) if "," in key else typed(part) for part in _split(text)]
        except ValueError as error:
            raise InputError(f"--vary {option}: {error}.") from None
    return vary


def _together(text: str) -> list[Any]:
    if not (text.startswith(("[", "(")) and text.endswith(("]", ")"))):
        raise ValueError(
            "keys that vary together take their values in brackets, "
            "such as 'attack.kind,attack.share=[none,0],[label-flip,0.3]'"
        )
    return [typed(part) for part in _split(text[1:-1])]


def typed(text: str) -> Any:
    """As `--set` reads it. A table may also stand for a whole section."""
    if text.startswith("{"):
        import tomlkit

        with suppress(tomlkit.exceptions.TOMLKitError):  # The setting then says what it expects.
            return tomlkit.value(text).unwrap()
    return scalar(text)


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    parts: list[str] = []
    awaited: list[str] = []
    start = 0
    for at, letter in enumerate(text):
        if awaited and letter == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in "'\"":
            continue
        elif letter in CLOSERS:
            awaited.append(CLOSERS[letter])
        # Within a word it is an apostrophe.
        elif letter in "'\"" and (at == 0 or text[at - 1] in " ,=[{("):
            awaited.append(letter)
        elif letter == "," and not awaited:
            parts.append(text[start:at].strip())
            start = at + 1
    if awaited:
        raise ValueError(f"a closing {awaited[-1]} is missing")
    return [*parts, text[start:].strip()]
