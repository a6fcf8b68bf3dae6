import json
import random
import re
from typing import Literal

import pytest
from jsonschema import validate
from pydantic import BaseModel

from langchain_cove import ChainOfVerification
from langchain_cove.document.edits import apply_edits, fit_replacement
from langchain_cove.document.json_schema import SchemaViolation, apply_edits_within_schema
from langchain_cove.document.segments import Segmenter
from langchain_cove.testing import FunctionChatModel


class Dose(BaseModel):
    amount: int
    note: str | None = None


class Prescription(BaseModel):
    patient: str | None
    drugs: dict[str, Dose | None]
    meals: dict[Literal["lunch", "dinner"], bool] = {}
    history: list[Dose] = []


SCHEMA = Prescription.model_json_schema()


def split_json(draft, schema=None):
    return Segmenter(schema).feed(draft, last=True)


def verify_draft(draft, fixes, schema=None):
    """Run the chain with a model that refutes each segment in `fixes`, unless it is shown as a correction."""

    def generate_reply(messages):
        numbered = re.findall(r"(?s)<(\d+)>(.*?)</\1>", messages[-1].text.rpartition("<draft>")[2])
        verdicts = {
            number: {"refuted": ["Aspirin"], "fix": fixes[text]} if text in fixes else {"supported": ["Aspirin"]}
            for number, text in numbered
        }
        return json.dumps(verdicts) if numbered else '{"claim": null}'

    chain = ChainOfVerification(FunctionChatModel(generate_reply), context="Aspirin: 10 mg. A voucher of $5.")
    return chain.invoke({"draft": draft, "schema": schema})


@pytest.mark.parametrize(
    ("draft", "schema", "expected"),
    [
        ('{"name": "A", "age": 3, "tags": ["b"], "more": {}}', None, ['"A"', "3", '"b"', "{}"]),
        ('{"voucher of $500": null, "a": [null]}', None, ['"voucher of $500"', '"a"']),
        ('{"Zorblax": {"dose": 1}, "b": [{"c": 2}]}', None, ['"Zorblax"', "1", '"b"', "2"]),
        ('{"a": 1, "b": null}', {"type": "object"}, ["1", '"b"']),
        ('{"a": null, "b": null}', {"allOf": [{"properties": {"a": True}}, {"required": ["b"]}]}, []),
        ('[{"a": null}, {"a": null}]', {"prefixItems": [{"properties": {"a": {}}}]}, ['"a"']),
        ('{"a": {"a": null}}', {"properties": {"a": {"$ref": "#"}}}, []),
        (
            '{"patient": null, "drugs": {"Zorblax": {"amount": 1, "note": null}}, "meals": {"lunch": true},'
            ' "history": [{"amount": 2, "note": null}], "extra": null}',
            SCHEMA,
            ['"Zorblax"', "1", "true", "2", '"extra"'],
        ),
    ],
)
def test_key_is_a_segment_unless_declared_or_verified_with_its_value(draft, schema, expected):
    assert [segment.text for segment in split_json(draft, schema)] == expected


@pytest.mark.parametrize(
    ("draft", "fixes", "expected"),
    [
        ('{"voucher of $500": null}', {'"voucher of $500"': ""}, "{}"),
        ('{"voucher of $500": null}', {'"voucher of $500"': "voucher of $5"}, '{"voucher of $5": null}'),
        ('{"voucher of $500": null}', {'"voucher of $500"': '"voucher of $5": null'}, '{"voucher of $5": null}'),
        ('{"Aspirin": 10,\n "Zorblax": 20}', {"20": ""}, '{"Aspirin": 10}'),
        ('{"Zorblax": 20}', {"20": '"Aspirin": 10'}, '{"Aspirin": 10}'),
        ('{"Aspirin": "20 mg"}', {'"20 mg"': '"Aspirin": "10 mg"'}, '{"Aspirin": "10 mg"}'),
        ('{"Aspirin": 10, "Zorblax": 20}', {"20": '"Aspirin": 11'}, '{"Aspirin": 10}'),
        ('{"Zorblax": ["nausea"], "a": 1}', {'"nausea"': ""}, '{"a": 1}'),
        ('{"Zorblax": {"mg": 10}, "a": 1}', {'"Zorblax"': ""}, '{"a": 1}'),
        ('{"Zorblax": {"mg": 20}}', {'"Zorblax"': "Aspirin", "20": "10"}, '{"Aspirin": {"mg": 10}}'),
        ('[{"a": 1}, {"a": 20, "b": null}]', {"20": ""}, '[{"a": 1}]'),
    ],
)
def test_chain_corrects_or_removes_a_failed_key(draft, fixes, expected):
    result = verify_draft(draft, fixes)
    assert (result.answer, result.passed, result.complete) == (expected, False, True)


@pytest.mark.parametrize(
    ("fixes", "drugs"),
    [
        ({'"Zorblax"': ""}, {}),
        ({"20": ""}, {}),
        ({'"Zorblax"': "Aspirin", "20": "10"}, {"Aspirin": {"amount": 10}}),
    ],
)
def test_chain_edits_a_map_key_within_the_schema(fixes, drugs):
    result = verify_draft({"patient": None, "drugs": {"Zorblax": {"amount": 20}}}, fixes, SCHEMA)
    assert json.loads(result.answer) == {"patient": None, "drugs": drugs}


def test_key_edit_that_violates_the_schema_is_a_removal_or_an_error():
    draft, schema = '{"abc": null}', {"propertyNames": {"maxLength": 3}}
    assert apply_edits_within_schema(schema, draft, {(1, 6): '"abcd"'}) == "{}"
    with pytest.raises(SchemaViolation):
        apply_edits_within_schema({"minProperties": 1}, draft, {(1, 6): ""})


def test_declared_key_is_never_edited():
    assert apply_edits_within_schema({"properties": {"abc": {}}}, '{"abc": null}', {(1, 6): ""}) == '{"abc": null}'


def build_value(generator, names, depth):
    count = generator.randint(0, 3)
    if not depth or generator.random() < 0.3:
        return generator.choice([None, next(names), next(names)])
    if generator.random() < 0.4:
        return [build_value(generator, names, depth - 1) for _ in range(count)]
    return {next(names): build_value(generator, names, depth - 1) for _ in range(count)}


@pytest.mark.parametrize("schema", [None, {"type": "object"}, {"additionalProperties": {"$ref": "#"}}])
def test_every_remaining_key_is_in_or_directly_above_a_kept_segment(schema):
    for seed in range(300):
        generator, names = random.Random(seed), (f"n{index}" for index in range(10_000))
        data = {next(names): build_value(generator, names, 3) for _ in range(3)}
        draft = json.dumps(data, indent=generator.choice([None, 2]))
        segments, edits, verified = split_json(draft, schema), {}, set()
        for segment in segments:
            reply = generator.choice([None, None, "", next(names), f'"{next(names)}": "{next(names)}"'])
            if reply is not None:
                edits[segment.span] = reply and (fit_replacement(reply, segment) or "")
            if text := edits.get(segment.span, segment.text):
                verified |= {*re.findall(r"n\d+", text), re.findall(r"n\d+", segment.label)[-1]}
        answer = apply_edits_within_schema(schema, draft, edits) if schema else apply_edits(draft, segments, edits)
        validate(json.loads(answer), schema or {})
        assert set(re.findall(r"n\d+", answer)) <= verified, seed
