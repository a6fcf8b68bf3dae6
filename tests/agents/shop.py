"""A support agent with scripted replies, real tools and a fake checking model."""

import json
import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, ToolException

from langchain_cove import ChainOfVerification, VerificationMiddleware, VerifiedChatModel
from langchain_cove.agents.prompts import CHECK_TOOL_CALL, CHECK_TOOL_CALL_WITH_DOCUMENTS
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle, get_texts
from tests.fakes.protocols import get_text

PRICE, REFUNDED, LABEL_SENT = "The price of A1 is 189.", "The refund of A1 is 189.", "The label of A1 is sent."
REQUEST = "Please refund order A1 in full"
AGENT_INPUT, THREAD = {"messages": [("user", REQUEST)]}, {"configurable": {"thread_id": "1"}}
CHECK_PROMPTS = (CHECK_TOOL_CALL, CHECK_TOOL_CALL_WITH_DOCUMENTS)
parametrize_wrapper = pytest.mark.parametrize("wrapper", ["middleware", "chat_model"])
parametrize_method = pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream", "astream"])


class ShopOracle(Oracle):
    """Also checks tool calls: blocks an `amount` that no earlier turn or source has, and allows any other call."""

    def __call__(self, messages):
        instruction, request, *_ = *map(get_text, get_texts(messages)), ""
        if instruction not in CHECK_PROMPTS:
            return super().__call__(messages)
        turns = " ".join(re.findall(r"(?s)<turn from=(?:user|tool).*?</turn>|<source n=.*?</source>", request))
        amount = re.search(r'"amount\w*": (\d+)', request.rpartition("<call>")[2])
        if amount and amount[1] not in turns:
            verdict = {"reason": "That is more than was paid.", "verdict": "block", "quote": "189"}
        else:
            quote = re.search(r"<turn from=user>(.*?)</turn>", request)[1]
            verdict = {"reason": "The user asked for it.", "verdict": "allow", "quote": quote.lower()}
        return f"I traced each argument.\n```json\n{json.dumps(verdict)}\n```"


def build_call(name, call_id=None, **args):
    return {"id": call_id or f"{name}{args.get('amount', '')}", "name": name, "args": args}


def build_reply(*calls, content=""):
    return AIMessage(content, tool_calls=list(calls))


LOOK_UP, SEND_LABEL = build_reply(build_call("look_up")), build_reply(build_call("send_label"))
RIGHT_CALL, WRONG_CALL = build_call("refund", amount=189), build_call("refund", amount=289)
RIGHT_REFUND, WRONG_REFUND = build_reply(RIGHT_CALL), build_reply(WRONG_CALL)


class Shop:
    """The agent's model returns, or raises, each of `replies` in order. `actions` records the tools that ran."""

    def __init__(self, *replies, checker=None, refund_error=None):
        self.replies, self.actions, self.refund_error = list(replies), [], refund_error
        self.llm, self.checker = FunctionChatModel(self._get_next_reply), FunctionChatModel(checker or ShopOracle())
        functions = (self.look_up, self.refund, self.send_label)
        self.tools = [StructuredTool.from_function(function, handle_tool_error=True) for function in functions]

    def _get_next_reply(self, messages):
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply.model_copy(deep=True) if isinstance(reply, AIMessage) else reply

    def look_up(self):
        """Show the order."""
        return PRICE

    def refund(self, amount: int, note: str = ""):
        """Refund an amount in euros."""
        if self.refund_error:
            raise ToolException(f"{self.refund_error} {note}")
        self.actions.append(amount)
        return f"The refund of A1 is {amount}."

    def send_label(self):
        """Email a return label."""
        self.actions.append("label")
        return LABEL_SENT

    def build_agent(self, wrapper="middleware", agent_options=None, before=(), after=(), **options):
        llm, middleware = self.llm, []
        if wrapper == "middleware":
            middleware = [VerificationMiddleware(self.checker, **options)]
        else:
            chain_options = {name: options.pop(name) for name in options.keys() & {"edit", "context", "evidence"}}
            chain = ChainOfVerification(self.checker, **chain_options)
            llm = VerifiedChatModel(llm, chain=chain, **options)
        return create_agent(llm, self.tools, middleware=[*before, *middleware, *after], **(agent_options or {}))

    def get_check_prompts(self):
        return [prompt[1] for prompt in self.checker.calls if prompt[0].text in CHECK_PROMPTS]


async def run_agent(agent, method="invoke"):
    """Return the final messages, and the repr of everything that the caller received."""
    if method.endswith("invoke"):
        state = await agent.ainvoke(AGENT_INPUT) if method == "ainvoke" else agent.invoke(AGENT_INPUT)
        return state["messages"], repr(state)
    stream = getattr(agent, method)(AGENT_INPUT, stream_mode=["messages", "updates", "values"])
    chunks = [chunk async for chunk in stream] if method == "astream" else list(stream)
    return [chunk for mode, chunk in chunks if mode == "values"][-1]["messages"], repr(chunks)
