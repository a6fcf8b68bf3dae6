import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests

from langchain_cove import ChainOfVerification, PermutationSelfConsistency, RankingTool, SetupError, VerificationTool
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import VERIFIED, SortingOracle
from tests.fakes.oracle import DRAFT, get_request

FRUIT = {"instruction": "Alphabetical", "items": ["pear", "apple", "fig"]}


class VerificationParameters:
    tool_constructor = VerificationTool
    tool_constructor_params = property(lambda _: {"chain": SortingOracle().build_model()})
    tool_invoke_params_example = property(lambda _: {"draft": DRAFT})


class RankingParameters:
    tool_constructor = RankingTool
    tool_constructor_params = property(lambda _: {"chain": PermutationSelfConsistency(SortingOracle().build_model())})
    tool_invoke_params_example = FRUIT


class TestVerificationToolUnit(VerificationParameters, ToolsUnitTests): ...


class TestVerificationToolIntegration(VerificationParameters, ToolsIntegrationTests): ...


class TestRankingToolUnit(RankingParameters, ToolsUnitTests): ...


class TestRankingToolIntegration(RankingParameters, ToolsIntegrationTests): ...


def build_tool_call(tool, arguments):
    return {"type": "tool_call", "id": "1", "name": tool.name, "args": arguments}


def make_failing_model(word):
    def generate_reply(messages):
        if word in get_request(messages):
            raise ConnectionError("no route")
        return SortingOracle()(messages)

    return FunctionChatModel(generate_reply)


def test_verification_tool_returns_text_content_and_result_artifact():
    tool = VerificationTool(SortingOracle().build_model())
    message = tool.invoke(build_tool_call(tool, {"draft": DRAFT}))
    assert "- refuted: The capital of Peru is Cusco. What was found contradicts this.\n" in message.content
    assert message.content.endswith(f"Revised text:\n{VERIFIED}")
    assert message.artifact.answer == VERIFIED


async def test_ranking_tool_returns_text_content_and_result_artifact():
    tool = RankingTool(SortingOracle().build_model())
    message = await tool.ainvoke(build_tool_call(tool, FRUIT))
    assert message.content.startswith("1. apple\n2. fig\n3. pear\n")
    assert message.artifact.order == [1, 2, 0]


def test_incomplete_run_content_starts_with_warning():
    assert (
        VerificationTool(make_failing_model("Claim: The capital of Peru"))
        .invoke({"draft": DRAFT})
        .startswith("Incomplete: ")
    )


@pytest.mark.parametrize(
    ("tool_class", "arguments", "cause"),
    [
        (VerificationTool, {"draft": DRAFT}, "no route"),
        (VerificationTool, {"draft": " "}, "the draft is empty"),
        (RankingTool, FRUIT, "no route"),
    ],
)
def test_failure_is_an_error_message_for_the_model(tool_class, arguments, cause):
    tool = tool_class(make_failing_model(""))
    message = tool.invoke(build_tool_call(tool, arguments))
    assert message.status == "error"
    assert cause in message.content


def test_setup_error_propagates():
    def raise_setup_error(messages):
        raise SetupError("no key")

    with pytest.raises(SetupError, match="no key"):
        VerificationTool(FunctionChatModel(raise_setup_error)).invoke({"draft": DRAFT})


def test_inner_calls_stay_out_of_the_agents_stream():
    tool = RankingTool(SortingOracle().build_model())
    model = FunctionChatModel(
        lambda chat: (
            "Done." if isinstance(chat[-1], ToolMessage) else AIMessage("", tool_calls=[build_tool_call(tool, FRUIT)])
        )
    )
    streamed = create_agent(model, [tool]).stream({"messages": [("user", "Sort")]}, stream_mode="messages")
    assert "".join(message.text for message, _ in streamed if message.type != "tool") == "Done."


def test_ranking_content_lists_ties_and_truncates_long_items():
    content = RankingTool(SortingOracle().build_model()).invoke({**FRUIT, "items": ["b " * 500, "a", "a"]})
    assert content.startswith("1. a\n2. a\n3. items[0]: b b")
    assert "Tied: places 1, 2." in content and len(content) < 400


@pytest.mark.parametrize(("query", "is_judged_whole"), [("", False), ("What is the capital of Peru?", True)])
def test_verification_tool_says_when_only_claims_were_checked(query, is_judged_whole):
    draft = "The capital of Peru is Lima."
    tool = VerificationTool(ChainOfVerification(SortingOracle().build_model(), context=[draft]))
    content = tool.invoke({"draft": draft, "query": query})
    assert ("Only the claims were checked" not in content) == is_judged_whole
    assert content.endswith(f"The text is unchanged:\n{draft}")


def test_verification_tool_lists_issues_and_reasons():
    reply = {
        "1": {"refuted": ["is Lima"], "why": "Wrong city."},
        "issues": [{"unanswered": ["is Lima"], "why": "No river."}],
    }
    chain = ChainOfVerification(
        FunctionChatModel(lambda _: json.dumps(reply)), context=["The capital is Lima."], edit="none"
    )
    content = VerificationTool(chain).invoke({"draft": "It is Cusco.", "query": "Which city, on which river?"})
    assert "Wrong city.\n- unanswered: No river.\n" in content
