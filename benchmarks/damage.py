"""Changes to a file that leave its syntax whole, which changes of single bytes seldom do."""

import random
import re

WORD, NUMBER = re.compile(rb"[\w.+-]+"), re.compile(rb"-?\d+(?:[.,]\d+)?")
COMPOUND = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}')
AWKWARD = (
    *b"0 -1 0.5 1e-320 1e-30 1e18 1e39 1e99 1e308 -1e308 99999999999999999999 2147483648 nan NaN inf".split(),
    *b'Infinity null true [] {} [[]] [0] [-1] {"a":1} {a=1} "" "a" a 1,5 1_0 0001-01-01 9999-12-31'.split(),
    *(
        b"",
        b'"\\u0000"',
        b'"\\ud800"',
        b"\0",
        "\N{SUPERSCRIPT TWO}".encode(),
        "\N{ARABIC-INDIC DIGIT ONE}".encode(),
    ),
    *(b"9" * 400, b"a" * 300),
)


def with_a_value_changed(data: bytes, rng: random.Random) -> bytes:
    """To an awkward one or to another of the file's: in one place, or wherever it stands."""
    if not (values := list(rng.choice([WORD, WORD, NUMBER, COMPOUND]).finditer(data))):
        return data
    found = rng.choice(values)
    new = rng.choice(AWKWARD) if rng.random() < 0.8 else rng.choice(values)[0]
    if rng.random() < 0.1:
        return data.replace(found[0], new)
    return data[: found.start()] + new + data[found.end() :]
