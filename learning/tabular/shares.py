"""How many of a table's records are for testing, and how many for validation."""

from learning.errors import InputError
from learning.settings import DataSettings
from learning.tables import Table

LEAST_RECORDS = 15


def test_count(table: Table, records: int) -> int:
    if records < LEAST_RECORDS:
        raise InputError(f"{table.path} gives {records} records, and training needs {LEAST_RECORDS} or more.")
    return records // 5


def validation_count(table: Table, settings: DataSettings, records: int) -> int:
    if settings.validation is not None and settings.validation >= records:
        raise InputError(
            f"data.validation is {settings.validation}, but {table.path} has only {records} records "
            "outside the test set. Lower it."
        )
    return settings.held_back(records)
