"""The unit of a rate, from its heading or from `radio.units`."""

import re
import unicodedata
from pathlib import Path

from learning.errors import InputError

UNITS = {"bit/s": 0.125, "kbit/s": 125.0, "mbit/s": 125e3, "byte/s": 1.0, "kbyte/s": 1e3, "mbyte/s": 1e6}
"""In bytes a second."""
PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
UNIT = r"(kilo|mega|giga|[kmg]i?|)(bits?|bytes?|b)(/|per|p|)(s|sec|second)"
CHOICES = ", ".join(f'"{name}"' for name in UNITS)


def scale(path: Path, heading: str, units: str | None, usual: str | None = None) -> float:
    """Bytes a second for each unit of a column. `usual` is the unit that the file's form implies."""
    stated = _stated(unicodedata.normalize("NFKC", heading))
    if stated and units and stated != UNITS[units]:
        raise InputError(f'{path} has the heading "{heading}", but radio.units = "{units}". Unset it.')
    if known := stated or UNITS.get(units or usual or ""):
        return known
    raise InputError(
        f'{path}: the unit of "{heading}" is not clear. Set radio.units to one of {CHOICES}, '
        'or write it in the heading, as in "rate (Mbit/s)".'
    )


def _stated(heading: str) -> float | None:
    words = re.sub(r"[\s_.()\[\]-]", "", heading)
    if not (found := re.search(UNIT + "$", words, re.IGNORECASE)):
        return None
    prefix, word, per, second = found.groups()
    # "Mbits" and "bytes" are amounts, not rates.
    if not per and not re.search(r"[\s_.-]s(ec|econd)?\W*$", heading, re.IGNORECASE):
        return None
    size = PREFIXES.get(prefix.lower()) or PREFIXES[prefix[0].lower()]
    is_bytes = word.lower().startswith("byte") if len(word) > 1 else _is_bytes(prefix + word + per + second)
    return None if is_bytes is None else size / (1 if is_bytes else 8)


def _is_bytes(symbol: str) -> bool | None:
    """Only letter case tells Mb/s from MB/s, so a symbol whose case has been changed tells nothing."""
    if symbol.lower().endswith("bps") and (symbol.isupper() or "b" in symbol):
        return False
    if symbol.isupper() or symbol == "Bps" or symbol.startswith(("mb", "gb")):
        return None
    return "B" in symbol
