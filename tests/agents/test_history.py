"""What counts as a source in an agent's conversation, and what is replayed to its provider."""

import json
import threading
from itertools import pairwise

import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_cove import ChainOfVerification, VerifiedChatModel
from langchain_cove.testing import FunctionChatModel
from tests.agents.shop import (
    AGENT_INPUT,
    LABEL_SENT,
    LOOK_UP,
    PRICE,
    REFUNDED,
    RIGHT_REFUND,
    SEND_LABEL,
    THREAD,
    WRONG_CALL,
    WRONG_REFUND,
    Shop,
    ShopOracle,
    build_call,
    build_reply,
    parametrize_method,
    parametrize_wrapper,
    run_agent,
)
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import get_stage


def get_verdicts(messages):
    return messages[-1].response_metadata["verification"]["verdicts"]


async def test_summary_of_the_history_is_not_a_source():
    summarizer = FunctionChatModel(lambda _: f"The user wanted a refund. {REFUNDED}")
    shop = Shop(LOOK_UP, RIGHT_REFUND, REFUNDED, refund_error="Declined.")
    summarization = SummarizationMiddleware(summarizer, trigger=("messages", 5), keep=("messages", 2))
    messages, _ = await run_agent(shop.build_agent(after=[summarization], max_retries=0))
    assert REFUNDED in messages[0].text and get_verdicts(messages) == {"unsupported": 1}


@parametrize_wrapper
@pytest.mark.parametrize(("excluded", "verdict"), [([], "supported"), (["look_up"], "unsupported")])
async def test_result_of_an_excluded_tool_is_not_a_source(wrapper, excluded, verdict):
    messages, _ = await run_agent(Shop(LOOK_UP, PRICE).build_agent(wrapper, exclude_tools=excluded, max_retries=0))
    assert get_verdicts(messages) == {verdict: 1}


@parametrize_wrapper
async def test_truthful_report_of_a_tool_error_is_kept(wrapper):
    report = "The status of A1 is locked."
    messages, _ = await run_agent(Shop(RIGHT_REFUND, report, refund_error=report).build_agent(wrapper))
    assert (messages[-1].text, messages[-1].response_metadata["verification"]["sources"]) == (report, ["tool:refund"])


@parametrize_wrapper
async def test_truthful_report_of_a_block_is_kept_and_its_reason_is_not_a_source(wrapper):
    def check(messages):
        if get_stage(messages) == "quoted":
            return json.dumps({"1": {"supported": ["was blocked, and did not run"]}, "issues": []})
        return json.dumps({"reason": "Nobody named that sum.", "verdict": "block", "quote": "289"})

    shop = Shop(WRONG_REFUND, report := "The refund did not go through.", checker=check)
    messages, _ = await run_agent(shop.build_agent(wrapper, check_tools=True))
    assert (messages[-1].text, get_verdicts(messages)) == (report, {"supported": 1})
    assert "Nobody named" not in repr(shop.checker.calls)


async def test_argument_that_an_error_echoes_is_not_a_source():
    shop = Shop(build_reply(build_call("refund", amount=189, note=REFUNDED)), REFUNDED, refund_error="Invalid note:")
    messages, _ = await run_agent(shop.build_agent(max_retries=0))
    assert get_verdicts(messages) == {"unsupported": 1}


THINKING_BLOCKS = [
    {"type": "thinking", "thinking": "First.", "signature": "a"},
    {"type": "text", "text": "It may cost 999."},
    {"type": "thinking", "thinking": "Second.", "signature": "b"},
    {"type": "tool_use", "id": "look_up", "name": "look_up", "input": {}},
]
RESPONSES_BLOCKS = [
    {"type": "reasoning", "id": "rs_1", "summary": []},
    {"type": "text", "text": "It may cost 999.", "id": "msg_1", "annotations": []},
    {"type": "function_call", "id": "fc_1", "call_id": "look_up", "name": "look_up", "arguments": "{}"},
]


@parametrize_wrapper
@parametrize_method
@pytest.mark.parametrize("check_tools", [False, True])
@pytest.mark.parametrize("blocks", [THINKING_BLOCKS, RESPONSES_BLOCKS])
async def test_text_beside_a_call_is_hidden_from_the_user_but_replayed(wrapper, method, check_tools, blocks):
    shop = Shop(build_reply(*LOOK_UP.tool_calls, content=blocks), PRICE)
    _, output = await run_agent(shop.build_agent(wrapper, check_tools=check_tools), method)
    assert "may cost" not in output + repr(shop.checker.calls)
    assert shop.llm.calls[1][1].content == blocks


def test_hidden_call_survives_a_checkpoint():
    blocks = [
        *THINKING_BLOCKS,
        {"type": "tool_use", "id": WRONG_CALL["id"], "name": "refund", "input": {"amount": 289}},
    ]
    shop = Shop(build_reply(*LOOK_UP.tool_calls, WRONG_CALL, content=blocks), PRICE, PRICE)
    shop.checker = FunctionChatModel(lambda chat: str(ShopOracle()(chat)).replace('"189"', '"289"'))
    agent = shop.build_agent("chat_model", {"checkpointer": InMemorySaver()}, check_tools=["refund"])
    stored = [agent.invoke(AGENT_INPUT, THREAD) for _ in range(2)][-1]["messages"][1]
    assert (stored.content, len(stored.tool_calls)) == ([blocks[0], *blocks[2:4]], 1)
    replayed, error = shop.llm.calls[-1][1:3]
    assert (replayed.content, len(replayed.tool_calls), error.tool_call_id) == (blocks, 2, WRONG_CALL["id"])


OPENAI_CITATION = {"type": "url_citation", "url": "https://example.com/a1", "start_index": 0, "end_index": 5}
ANTHROPIC_CITATION = {"type": "char_location", "cited_text": "189", "document_index": 0, "start_char_index": 0}
CITED_REPLIES = [
    ("openai", {"annotations": [OPENAI_CITATION]}),
    ("anthropic", {"citations": [ANTHROPIC_CITATION]}),
]


def build_cited_reply(text, provider, fields):
    blocks = [{"type": "reasoning", "reasoning": "Maybe 999."}, {"type": "text", "text": text, **fields}]
    return AIMessage(blocks, response_metadata={"model_provider": provider})


@parametrize_wrapper
@parametrize_method
@pytest.mark.parametrize(("provider", "fields"), CITED_REPLIES)
async def test_citations_of_an_unchanged_answer_are_kept(wrapper, method, provider, fields):
    reply = build_cited_reply(PRICE, provider, fields)
    messages, output = await run_agent(Shop(LOOK_UP, reply).build_agent(wrapper, max_retries=0), method)
    assert messages[-1].content == reply.content[1:] and "Maybe" not in output


@pytest.mark.parametrize(("provider", "fields"), CITED_REPLIES)
async def test_citations_of_an_edited_answer_are_dropped(provider, fields):
    shop = Shop(LOOK_UP, build_cited_reply("The price of A1 is 289.", provider, fields))
    messages, _ = await run_agent(shop.build_agent(max_retries=0))
    assert messages[-1].content == PRICE


def test_chat_model_without_tools_keeps_citations():
    reply, was_read = build_cited_reply("\n\n".join([PRICE] * 8), *CITED_REPLIES[0]), threading.Event()

    class SlowModel(FunctionChatModel):
        """Ends its stream only after the caller has read some verified text."""

        def _stream(self, *args, **kwargs):
            yield from super()._stream(*args, **kwargs)
            assert was_read.wait(20)

    model = VerifiedChatModel(SlowModel(lambda _: reply), chain=ChainOfVerification(Shop().checker, context=[PRICE]))
    *_, last = (was_read.set() or chunk for chunk in model.stream("What did A1 cost?"))
    assert model.invoke("What did A1 cost?").content == reply.content[1:]
    assert last.response_metadata["annotations"][0]["url"] == OPENAI_CITATION["url"]


def test_each_verification_prompt_extends_the_cached_blocks_of_the_previous_one():
    requests = []
    with LoopbackModel(lambda chat: requests.append(server.last_request) or ShopOracle()(chat)) as server:
        shop = Shop(LOOK_UP, PRICE, PRICE, SEND_LABEL, LABEL_SENT)
        shop.checker = server.create_client("anthropic")
        agent = shop.build_agent(agent_options={"checkpointer": InMemorySaver(), "system_prompt": "Be kind. " * 500})
        for request in ("What did A1 cost?", "I missed that. Say it again.", "Thanks. Send me a label."):
            answer = agent.invoke({"messages": [("user", request)]}, THREAD)["messages"][-1]
            assert answer.response_metadata["verification"]["passed"]
    prompts = [request["messages"][0]["content"] for request in requests]
    assert len(prompts) == 3 and all("cache_control" in blocks[-2] for blocks in prompts)
    for earlier, later in pairwise([block["text"] for block in blocks[:-1]] for blocks in prompts):
        assert later[: len(earlier)] == earlier and len(later) > len(earlier)


def test_chain_keeps_a_truthful_report_of_a_rejected_call():
    checker = FunctionChatModel(lambda _: json.dumps({"1": {"supported": ["The call failed"]}, "issues": []}))
    error, report = ToolMessage("Rejected.", tool_call_id="refund189", status="error"), "The refund did not go through."
    result = ChainOfVerification(checker).invoke([*AGENT_INPUT["messages"], RIGHT_REFUND, error, AIMessage(report)])
    assert (result.answer, result.passed, len(checker.calls)) == (report, True, 1)
