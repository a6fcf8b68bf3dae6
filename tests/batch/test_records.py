import json
from pathlib import Path

from langchain_cove.batch.records import FORMAT_VERSION, LINE_PREFIX, Record

SAMPLES = Path(__file__).parent / "samples"


def is_superset(actual, expected):
    """Return whether `actual` contains every field of `expected`. Later releases may add fields."""
    if isinstance(expected, dict):
        return all(is_superset(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return all(is_superset(*pair) for pair in zip(actual, expected, strict=True))
    return actual == expected


def test_every_format_version_loads_without_data_loss():
    for name in ("written-by-0.1.0", *(f"version-{version}" for version in range(1, FORMAT_VERSION + 1))):
        lines = (SAMPLES / f"{name}.jsonl").read_bytes().splitlines()
        records = [Record.from_line(line) for line in lines]
        assert {record.error is None for record in records} == {True, False}
        for line, record in zip(lines, records, strict=True):
            assert is_superset(json.loads(record.to_line()), json.loads(line))
            assert record.to_line().encode().startswith(LINE_PREFIX)
