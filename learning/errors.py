"""The error for input that the user can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message says where, what, and how to mend it."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.7, otherwise: str = "") -> str:
    """A sentence that suggests the choice nearest to `word`, or lists them all."""
    known = list(choices)
    close = known if len(known) == 1 else difflib.get_close_matches(word.lower(), known, n=1, cutoff=cutoff)
    return f"Did you mean {close[0]}?" if close else otherwise or f"Choose from {', '.join(known)}."
