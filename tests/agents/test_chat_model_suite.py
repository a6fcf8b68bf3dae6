"""Runs LangChain's standard chat model suites, with a fake inner model that calls any bound tool."""

import json

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_cove import VerifiedChatModel
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import get_request, get_stage, parse_segments

USAGE = {"input_tokens": 5, "output_tokens": 3, "total_tokens": 8}


class ToolCaller(FunctionChatModel):
    model: str = "fake"

    def __init__(self, tools=()):
        def generate_reply(messages):
            if (stage := get_stage(messages)) in ("plan", "quoted"):
                return json.dumps(
                    {n: [] if stage == "plan" else "no_claim" for n, *_ in parse_segments(get_request(messages))}
                )
            if stage == "list":
                return '{"claim": null}'
            fields = {"usage_metadata": USAGE, "response_metadata": {"model_name": "fake"}}
            if not tools or isinstance(messages[-1], ToolMessage):
                return AIMessage("Hello there! How are you? All is well. Goodbye for now!", **fields)
            arguments = {
                name: 3 if schema.get("type") == "integer" else messages[-1].text
                for name, schema in tools[0]["parameters"]["properties"].items()
            }
            return AIMessage("", tool_calls=[{"id": "1", "name": tools[0]["name"], "args": arguments}], **fields)

        super().__init__(generate_reply)

    def bind_tools(self, tools, tool_choice=None, **kwargs):
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        return ToolCaller(sorted(functions, key=lambda function: function["name"] != tool_choice))


class SuiteParameters:
    @property
    def chat_model_class(self):
        return VerifiedChatModel

    @property
    def chat_model_params(self):
        return {"llm": ToolCaller()}

    @property
    def standard_chat_model_params(self):
        """Omit `api_key` and `max_retries`, which are parameters of the inner model."""
        parameters = super().standard_chat_model_params
        return {name: value for name, value in parameters.items() if name not in ("api_key", "max_retries")}


class TestUnitSuite(SuiteParameters, ChatModelUnitTests):
    pass


class TestIntegrationSuite(SuiteParameters, ChatModelIntegrationTests):
    pass
