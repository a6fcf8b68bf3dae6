import json

import pytest
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_cove import ChainOfVerification, SetupError, VerifiedChatModel
from tests.agents.shop import (
    AGENT_INPUT,
    LABEL_SENT,
    LOOK_UP,
    PRICE,
    SEND_LABEL,
    THREAD,
    Shop,
    parametrize_method,
    parametrize_wrapper,
    run_agent,
)
from tests.agents.test_chat_model import LIMA, Country, make_scripted_model, make_tool_call

FALSE_REPLY = f"{PRICE} The label of A1 is emailed."
WRONG_PRICE = "The price of A1 is 289."


@parametrize_wrapper
@parametrize_method
async def test_agent_takes_the_action_that_it_falsely_claimed(wrapper, method):
    shop = Shop(LOOK_UP, FALSE_REPLY, SEND_LABEL, LABEL_SENT)
    messages, output = await run_agent(shop.build_agent(wrapper), method)
    assert shop.actions == ["label"]
    assert [message.text for message in messages[1:]] == ["", PRICE, "", LABEL_SENT, LABEL_SENT]
    summary = messages[-1].response_metadata["verification"]
    assert (summary["passed"], summary["answer_status"], summary["retries"]) == (True, "unchanged", 1)
    rejected, feedback = shop.llm.calls[2][-2:]
    assert rejected.text == FALSE_REPLY and 'unsupported: "The label of A1 is emailed."' in feedback.text
    assert "emailed" not in output and "automatic check" not in output


@parametrize_wrapper
async def test_feedback_has_the_quote_and_is_not_a_source(wrapper):
    shop = Shop(LOOK_UP, WRONG_PRICE, WRONG_PRICE)
    messages, _ = await run_agent(shop.build_agent(wrapper))
    assert 'tool:look_up: "price of A1 is 189"' in shop.llm.calls[2][-1].text
    assert "automatic check" not in repr(shop.checker.calls)
    assert (messages[-1].text, messages[-1].response_metadata["verification"]["answer_status"]) == (PRICE, "revised")


@parametrize_wrapper
@pytest.mark.parametrize("max_retries", [0, 1, 3])
async def test_retries_are_bounded_across_tool_calls(wrapper, max_retries):
    shop = Shop(*[LOOK_UP, WRONG_PRICE] * 10)
    messages, _ = await run_agent(shop.build_agent(wrapper, max_retries=max_retries))
    assert (messages[-1].text, len(shop.llm.calls)) == (PRICE, 2 * (max_retries + 1))


@parametrize_wrapper
def test_each_user_message_has_its_own_retries(wrapper):
    agent = Shop(LOOK_UP, WRONG_PRICE, PRICE, WRONG_PRICE, PRICE).build_agent(
        wrapper, {"checkpointer": InMemorySaver()}
    )
    summaries = [agent.invoke(AGENT_INPUT, THREAD)["messages"][-1].response_metadata["verification"] for _ in range(2)]
    assert [(summary["passed"], summary["retries"]) for summary in summaries] == [(True, 1)] * 2


@parametrize_wrapper
@pytest.mark.parametrize("crash_index", [2, 3])
def test_checkpointed_run_resumes_without_repeating_a_call_or_a_retry(wrapper, crash_index):
    replies, options = [LOOK_UP, FALSE_REPLY, SEND_LABEL, WRONG_PRICE], {"checkpointer": InMemorySaver()}
    first = Shop(*replies[:crash_index], SetupError("the key expired"))
    with pytest.raises(SetupError):
        first.build_agent(wrapper, options).invoke(AGENT_INPUT, THREAD)
    second = Shop(*(replies[1:] if crash_index == 2 else replies[3:]), "One retry too many.")
    answer = second.build_agent(wrapper, options).invoke(None, THREAD)["messages"][-1]
    assert (first.actions + second.actions, answer.text, len(second.replies)) == (["label"], PRICE, 1)


@parametrize_wrapper
@pytest.mark.parametrize("second_reply", [ValueError("bad request"), AIMessage("")])
async def test_failed_retry_returns_the_edited_reply(wrapper, second_reply):
    messages, _ = await run_agent(Shop(LOOK_UP, WRONG_PRICE, second_reply).build_agent(wrapper))
    assert messages[-1].text == PRICE


@parametrize_wrapper
async def test_edit_none_only_reports(wrapper):
    shop = Shop(LOOK_UP, WRONG_PRICE, PRICE)
    messages, _ = await run_agent(shop.build_agent(wrapper, edit="none"))
    assert (messages[-1].text, len(shop.llm.calls)) == (WRONG_PRICE, 2)


async def test_kept_verdict_causes_no_retry():
    shop = Shop(LOOK_UP, FALSE_REPLY, PRICE)
    messages, _ = await run_agent(shop.build_agent(keep=["unsupported"]))
    assert (messages[-1].text, len(shop.llm.calls)) == (FALSE_REPLY, 2)


@pytest.mark.parametrize(("options", "reply_count"), [({}, 1), ({"max_retries": 1}, 2)])
def test_chat_model_without_tools_retries_only_on_request(options, reply_count):
    shop = Shop(WRONG_PRICE, PRICE)
    model = VerifiedChatModel(shop.llm, chain=ChainOfVerification(shop.checker, context=[PRICE]), **options)
    message = sum((chunks := list(model.stream("What did A1 cost?")))[1:], chunks[0])
    assert (message.text, len(shop.llm.calls)) == (PRICE, reply_count)
    assert message.response_metadata["verification"]["usage"]["calls"] == len(shop.checker.calls) + 1


@parametrize_wrapper
@pytest.mark.parametrize("capital", ["Cusco", "Atlantis"])  # the first can be corrected, and the second is an error
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_structured_answer_goes_back_to_the_agent(wrapper, strategy, capital):
    shop = Shop(
        *(
            make_tool_call("Country", capital=city, motto=None)
            if strategy is ToolStrategy
            else Country(capital=city, motto=None).model_dump_json()
            for city in (capital, "Lima")
        )
    )
    shop.checker = make_scripted_model()
    state = shop.build_agent(wrapper, {"response_format": strategy(Country), "system_prompt": LIMA}).invoke(AGENT_INPUT)
    assert state["structured_response"] == Country(capital="Lima", motto=None) and capital not in repr(state)
    assert shop.llm.calls[1][-1].type == ("tool" if strategy is ToolStrategy else "human")


@parametrize_wrapper
async def test_issue_goes_back_to_the_agent_and_is_in_the_summary(wrapper):
    issue = {"omission": ["price of A1 is 189"], "why": "It leaves out the price."}
    shop = Shop(LOOK_UP, "Thank you.", "Thank you.", checker=lambda _: json.dumps({"1": "no_claim", "issues": [issue]}))
    messages, _ = await run_agent(shop.build_agent(wrapper, edit="none", max_retries=1))
    assert "omission: It leaves out the price." in shop.llm.calls[2][-1].text
    summary = messages[-1].response_metadata["verification"]
    assert (summary["issues"], summary["passed"], summary["retries"]) == (["omission"], False, 1)


async def test_unconfirmed_caution_is_marked_and_causes_no_retry():
    verdicts = {"1": {"supported": ["price of A1 is 189"]}, "2": "unconfirmed", "issues": []}
    shop = Shop(LOOK_UP, f"{PRICE} Do not use the stove.", PRICE, checker=lambda _: json.dumps(verdicts))
    messages, _ = await run_agent(shop.build_agent())
    assert "Do not use the stove" in messages[-1].text and len(shop.llm.calls) == 2
