import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from langchain_cove.runtime.errors import CallError, describe_error
from langchain_cove.runtime.parsing import Reply, StrictJsonParser, strip_leading_reasoning


@pytest.mark.parametrize(
    "metadata",
    [
        {"finish_reason": "length"},
        {"finish_reason": "MAX_TOKENS"},
        {"stop_reason": "max_tokens"},
        {"status": "incomplete"},
    ],
)
def test_token_limit_finish_reason_marks_reply_as_truncated(metadata):
    assert Reply.from_output(AIMessage("so", response_metadata=metadata)) == Reply("so", is_truncated=True)


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("", additional_kwargs={"refusal": "No."}),
        AIMessage([{"type": "refusal", "refusal": "No."}]),
        AIMessage("so", response_metadata={"stop_reason": "refusal"}),
    ],
)
def test_flagged_refusal_raises_call_error(message):
    with pytest.raises(CallError, match="refused"):
        Reply.from_output(message)


def test_unsupported_output_type_is_named_in_the_error():
    with pytest.raises(CallError, match="returned dict, not text or a message"):
        Reply.from_output({"answer": "so"})


class Verdict(BaseModel):
    holds: bool


def test_json_with_another_schema_is_skipped():
    assert StrictJsonParser(pydantic_object=Verdict).parse('So: {"claim": 1}{"holds": true}').holds


def test_complete_object_inside_truncated_json_is_rejected():
    with pytest.raises(OutputParserException, match="cut off"):
        StrictJsonParser(pydantic_object=Verdict).parse('{"first": {"holds": true}, "second": {"ho')


def test_partial_reply_never_exposes_reasoning():
    reply = " <think>secret</think>\nUse <think> tags."
    visible = [strip_leading_reasoning(reply[:length]) for length in range(len(reply) + 1)]
    assert visible[-1] == "Use <think> tags." and all(visible[-1].startswith(prefix) for prefix in visible)


def test_description_masks_credentials():
    error = ValueError("sk-abcdef123 at https://me:pw@host/?key=k1\nBearer t0k")
    assert describe_error(error) == "ValueError: *** at https://***@host/?key=*** Bearer ***"


@pytest.mark.parametrize("reply", ['{"holds": false, "holds": true}', '{"holds": true, "extra": {"1": 1, "1": 2}}'])
def test_json_with_a_duplicate_key_is_rejected(reply):
    with pytest.raises(OutputParserException, match="more than once"):
        StrictJsonParser(pydantic_object=Verdict).parse(reply)
