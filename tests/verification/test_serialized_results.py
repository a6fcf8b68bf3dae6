"""Test deserialization of the JSON and pickle results in `samples/`, which release 0.1.0 wrote."""

import json
import pickle
from pathlib import Path

from langchain_cove import VerificationResult

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")


def contains_expected_values(actual, expected):
    if isinstance(expected, dict):
        return all(contains_expected_values(actual[key], value) for key, value in expected.items())
    return (
        len(actual) == len(expected) and all(map(contains_expected_values, actual, expected))
        if isinstance(expected, list)
        else actual == expected
    )


def test_results_saved_by_previous_release_load_without_data_loss():
    stored_json = (SAMPLES_DIRECTORY / "result-0.1.0.json").read_text("utf-8")
    result = pickle.loads((SAMPLES_DIRECTORY / "result-0.1.0.pickle").read_bytes())
    assert result == VerificationResult.model_validate_json(stored_json)
    assert contains_expected_values(json.loads(result.model_dump_json()), json.loads(stored_json))
    assert (result.skipped, result.claims[0].confidence, result.claims[0].sources[0].quotes) == ([], None, [])
