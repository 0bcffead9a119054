"""The settings as a JSON Schema and as the manual's reference, both made from the settings classes."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic.fields import FieldInfo

from scenarios.schema import Scenario

HEAD = """\
# Settings

Every key of a [scenario](scenarios.md), by section. `make docs` writes this page from the settings
classes, and [a JSON Schema](scenario.schema.json) with it. `roadfed schema` prints that of the installed
version.
"""
COLUMNS = "| Key | Default | Range | Meaning |\n| --- | --- | --- | --- |"
SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def schema() -> dict[str, Any]:
    """TOML has no null: a key is unset by leaving it out."""

    def plain(part: Any) -> Any:
        if isinstance(part, list):
            return [plain(item) for item in part if item != {"type": "null"}]
        if not isinstance(part, dict):
            return part
        kept = {key: plain(value) for key, value in part.items() if not (key == "default" and value is None)}
        if isinstance(text := kept.get("description"), str):
            kept["description"] = re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", text)
        if "$ref" in kept:
            kept.pop("default", None)
        return kept | kept.pop("anyOf")[0] if len(kept.get("anyOf", ())) == 1 else kept

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **plain(Scenario.model_json_schema())}


def page() -> str:
    parts = [HEAD, f"{COLUMNS}\n{_row('seed', Scenario.model_fields['seed'])}\n"]
    for section, own in list(Scenario())[1:]:
        rows = (_row(f"{section}.{name}", field) for name, field in type(own).model_fields.items())
        parts.append("\n".join([f"## `[{section}]`\n", COLUMNS, *rows, ""]))
    return "\n".join(parts)


def _row(key: str, field: FieldInfo) -> str:
    default = "" if field.default is None else f"`{str(field.default).removesuffix('.0')}`"
    return f"| `{key}` | {default} | {', '.join(_bounds(field))} | {field.description} |"


def _bounds(field: FieldInfo) -> Iterator[str]:
    for limit in field.metadata:
        yield from (
            f"{sign} {getattr(limit, name):.7g}" for name, sign in SIGNS.items() if hasattr(limit, name)
        )


if __name__ == "__main__":
    print(page(), end="")
