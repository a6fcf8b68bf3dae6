import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from langchain_cove import ChainOfVerification, InputError, VerificationError
from langchain_cove.document.json_schema import apply_edits_within_schema
from langchain_cove.document.values import get_value_paths
from tests.fakes.oracle import get_request, parse_segments

SOURCE = "The facts."


class Stop(BaseModel):
    city: str
    nights: int


class Trip(BaseModel):
    name: str
    guide: str | None
    note: str = ""
    stops: list[Stop] = []


TRIP = Trip(name="Andes", guide="Ana", note="Cheap", stops=[Stop(city="Lima", nights=2), Stop(city="Oslo", nights=3)])


@pytest.fixture
def make_refuting_chain(make_model):
    def build_chain(fixes):
        def reply_to_quoted(messages):
            segments = parse_segments(get_request(messages))
            return json.dumps(
                {
                    number: {"refuted": [], "fix": fixes[text]} if text in fixes else {"supported": ["facts"]}
                    for number, text, _ in segments
                }
            )

        return ChainOfVerification(make_model(quoted=reply_to_quoted), context=SOURCE)

    return build_chain


@pytest.mark.parametrize(
    ("fixes", "changes"),
    [
        ({'"Andes"': "Alps", "2": "4"}, {"name": "Alps", "stops": [Stop(city="Lima", nights=4), TRIP.stops[1]]}),
        ({'"Ana"': "", '"Cheap"': ""}, {"guide": None, "note": ""}),
        ({'"Lima"': "", "2": "5"}, {"stops": TRIP.stops[1:]}),
        ({'"Lima"': "", "2": ""}, {"stops": TRIP.stops[1:]}),
        ({"2": "2.5"}, {"stops": TRIP.stops[1:]}),
    ],
)
def test_failed_value_is_corrected_or_removed_as_schema_allows(make_refuting_chain, fixes, changes):
    result = make_refuting_chain(fixes).invoke(TRIP)
    assert (Trip.model_validate_json(result.answer), result.passed) == (TRIP.model_copy(update=changes), False)


def test_failed_required_value_raises_error_containing_result(make_refuting_chain):
    with pytest.raises(VerificationError, match="name was not verified, and the schema requires it") as raised:
        make_refuting_chain({'"Andes"': ""}).invoke({"draft": TRIP.model_dump(), "schema": Trip.model_json_schema()})
    assert (raised.value.result.answer, raised.value.result.claims[0].verdict) == ("", "refuted")


def test_json_formatting_is_preserved_without_schema(make_refuting_chain):
    assert make_refuting_chain({"1": ""}).invoke({"draft": '{ "a":1,\n "b": [1, 2] }'}).answer == '{ "b": [2] }'


@pytest.mark.parametrize(
    ("chain_input", "cause"),
    [
        ({"draft": "{}", "schema": "Trip"}, "schema must be"),
        ({"draft": "{}", "schema": {"type": "nope"}}, "not a JSON Schema"),
        ({"draft": "Words.", "schema": {"type": "object"}}, "draft is not JSON"),
        ({"draft": {"a": {1}}}, "draft is not JSON"),
        ({"draft": {"a": 1}, "schema": {"$ref": "#/nowhere"}}, "cannot be followed"),
        ({"draft": {"a": 1}, "schema": {"$ref": "#/title", "title": "x"}}, "cannot be applied"),
        ({"draft": {"a": 1}, "schema": {"$schema": []}}, "not a JSON Schema"),
    ],
)
def test_invalid_schema_or_draft_raises_descriptive_error(make_refuting_chain, chain_input, cause):
    with pytest.raises(InputError, match=cause):
        make_refuting_chain({}).invoke(chain_input)


def test_failed_value_is_not_restored_by_schema_default(make_refuting_chain):
    class Ticket(BaseModel):
        refundable: bool = True

    with pytest.raises(VerificationError, match="refundable was not verified"):
        make_refuting_chain({"true": ""}).invoke(Ticket())


def test_duplicate_key_is_removed_without_error():
    draft = '{"a": "x", "a": "y"}'
    assert (
        apply_edits_within_schema(
            {"properties": {"a": {"type": "string"}}}, draft, dict.fromkeys(get_value_paths(draft), "")
        )
        == "{}"
    )


@pytest.mark.parametrize(
    "value", ["0.12345678901234567890123", "1e999", "-1E-999", "19.90", "-0", r'"\ud800 \u00e9 \" 1.0"', "[ ]"]
)
def test_json_literals_are_preserved_verbatim(value):
    draft = f'{{"list": ["goes", {value}], "kept": {value}, "fixed": 1, "emptied": ["goes"]}}'
    span_by_path = {path: span for span, path in get_value_paths(draft).items()}
    edits = {span_by_path["list", 0]: "", span_by_path["fixed",]: value, span_by_path["emptied", 0]: ""}
    assert (
        apply_edits_within_schema({"required": ["emptied"]}, draft, edits)
        == f'{{"list": [{value}], "kept": {value}, "fixed": {value}, "emptied": []}}'
    )


@pytest.mark.parametrize("second_element", ['"Paris"', "true", "null", "[1]", '{"a": 1}'])
def test_array_starting_with_number_is_parsed_as_json(second_element):
    assert (
        apply_edits_within_schema({"type": "array"}, f"[2024, {second_element}]", {(1, 5): "2025"})
        == f"[2025, {second_element}]"
    )


def test_unedited_element_is_validated_once(monkeypatch):
    validated_values = []
    monkeypatch.setitem(Draft202012Validator.VALIDATORS, "minLength", lambda *args: validated_values.append(args[2]))
    texts = [f"value {index}" for index in range(20)]
    draft = json.dumps(texts)
    edited = apply_edits_within_schema(
        {"items": {"minLength": 1}}, draft, dict.fromkeys(list(get_value_paths(draft))[::2], "")
    )
    assert (json.loads(edited), validated_values) == (texts[1::2], texts)


def test_element_shifted_into_prefix_items_is_validated_at_new_index():
    schema = {"prefixItems": [{"type": ["string", "null"]}], "items": {"type": "integer"}}
    assert apply_edits_within_schema(schema, '["goes", 2]', {(1, 7): ""}) == "[null, 2]"


def test_empty_array_draft_can_be_corrected():
    assert apply_edits_within_schema({"type": "array"}, "[]", {(0, 2): "[1.50]"}) == "[1.50]"
