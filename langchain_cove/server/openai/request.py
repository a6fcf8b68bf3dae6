"""The body of `POST /v1/chat/completions`: its validation, and its conversion to LangChain messages."""

from typing import Annotated, Any, Literal, Self

from langchain_core.messages import BaseMessage, convert_to_messages
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Json, ValidationError
from pydantic_core import PydanticCustomError

from langchain_cove.document.json_schema import read_schema
from langchain_cove.runtime.errors import InputError
from langchain_cove.server.bodies import parse_json_body, reject_schema_patterns
from langchain_cove.server.openai.errors import RequestError

# Parameters that are accepted only with one of these values, and the reason.
_RESTRICTED_PARAMETERS: dict[str, tuple[list[Any], str]] = {
    "logprobs": ([False], "token probabilities would reveal the unverified draft"),
    "top_logprobs": ([0], "token probabilities would reveal the unverified draft"),
    "modalities": ([["text"]], "only text can be verified"),
    "audio": ([], "only text can be verified"),
    "functions": ([], "use tools"),
    "function_call": ([], "use tool_choice"),
    "web_search_options": ([], "the server's configuration selects the evidence"),
    "moderation": ([], "this server runs no moderation model"),
}
# These affect only the provider's logging, price or latency, which the server's configuration selects.
_IGNORED_PARAMETERS = ("store", "service_tier", "prediction")
_CODE_BY_ERROR_TYPE = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}
_MESSAGE_BY_ERROR_TYPE = {"extra_forbidden": "Unknown parameter", "model_type": "Input should be an object"}
_Name = Annotated[str, Field(pattern=r"^[\w.:-]{1,128}$")]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_PositiveInt = Annotated[int, Field(ge=1)]


class _Object(BaseModel):
    """A JSON object. Unknown fields are dropped, because clients send a reply's message back with extra fields."""

    model_config = ConfigDict(strict=True)


class _ContentPart(_Object):
    type: str
    text: str | None = None
    refusal: str | None = None


class _FunctionCall(_Object):
    name: str
    arguments: Annotated[Json[dict[str, Any]], BeforeValidator(lambda text: text or "{}")]


class _ToolCall(_Object):
    id: str
    type: Literal["function"] = "function"
    function: _FunctionCall


def _wrap_text(content: Any) -> Any:
    if not isinstance(content, str | list | None):
        raise PydanticCustomError("content_type", "Input should be a string or a list of content parts")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(_Object):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_ContentPart] | None, BeforeValidator(_wrap_text)] = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    def get_content(self, path: str) -> str | list[dict[str, str]]:
        """Return the text, or the text blocks. `path` locates this message in an error."""
        if self.content is None and self.role != "assistant":
            raise RequestError(f"{path}.content is required", f"{path}.content", "missing_required_parameter")
        blocks = []
        for index, part in enumerate(self.content or []):
            # An image or a file would make the provider fetch a URL that the caller chose, and cannot be quoted.
            if (text := {"text": part.text, "refusal": part.refusal}.get(part.type)) is None:
                param = f"{path}.content[{index}]"
                message = f"{param} of type {part.type!r:.40} has no text, and only text can be used as a source"
                raise RequestError(message, param, "unsupported_value")
            blocks.append({"type": "text", "text": text})
        return blocks if len(blocks) > 1 else blocks[0]["text"] if blocks else self.refusal or ""


class _Function(_Object):
    name: _Name
    description: str | None = None
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool | None = None


class _Tool(_Object):
    type: Literal["function"]
    function: _Function


class _JsonSchema(_Object):
    name: _Name
    description: str | None = None
    definition: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None


class _ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(_Object):
    include_usage: bool | None = None


class DraftOptions(_Object):
    """The parameters that go to the model that writes the draft."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    logit_bias: dict[str, float] | None = None
    seed: int | None = None
    stop: Annotated[list[str], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] | None = None
    max_tokens: _PositiveInt | None = None
    max_completion_tokens: _PositiveInt | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    response_format: _ResponseFormat | None = None
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: dict[str, str] | None = None


class CompletionRequest(DraftOptions):
    """A request for a chat completion. `model` selects nothing: the server has one model."""

    model_config = ConfigDict(extra="forbid")

    model: str
    messages: list[_Message] = Field(min_length=1)
    n: _PositiveInt = 1
    stream: bool = False
    stream_options: _StreamOptions | None = None
    tools: list[_Tool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    metadata: dict[str, str] = {}

    @classmethod
    def from_body(cls, body: bytes) -> Self:
        """Parse `body`, in which null means that a parameter is absent."""
        if not isinstance(fields := parse_json_body(body), dict):
            raise InputError("the body must be a JSON object")
        for name, (accepted_values, reason) in _RESTRICTED_PARAMETERS.items():
            if fields.pop(name, None) not in [None, *accepted_values]:
                raise RequestError(f"{name} is not supported: {reason}", name, "unsupported_parameter")
        fields = {name: value for name, value in fields.items() if not (value is None or name in _IGNORED_PARAMETERS)}
        try:
            request = cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            param = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.100}" for key in first["loc"])[1:]
            code = _CODE_BY_ERROR_TYPE.get(first["type"], "invalid_value")
            reason = _MESSAGE_BY_ERROR_TYPE.get(first["type"], first["msg"])
            raise RequestError(f"{param}: {reason}", param, code) from error
        if request.stream_options and not request.stream:
            raise RequestError("stream_options requires stream to be true", "stream_options")
        if request.max_tokens and request.max_completion_tokens:
            raise RequestError("max_tokens cannot be combined with max_completion_tokens", "max_tokens")
        return request

    @property
    def expects_json(self) -> bool:
        return self.response_format is not None and self.response_format.type != "text"

    @property
    def has_strict_schema(self) -> bool:
        return bool(self.response_format and (schema := self.response_format.json_schema) and schema.strict)

    def get_draft_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(DraftOptions.model_fields), exclude_none=True, by_alias=True)

    def get_schema(self) -> dict[str, Any] | None:
        """Return the JSON Schema of `response_format` for local validation. Only the provider applies a `pattern`."""
        if not (self.response_format and self.response_format.type == "json_schema"):
            return None
        try:
            if not (json_schema := self.response_format.json_schema):
                raise InputError("the type json_schema requires the field json_schema")
            schema = _remove_patterns(json_schema.definition)
            reject_schema_patterns(schema)  # `patternProperties` remains
            return read_schema(schema)
        except InputError as error:
            raise RequestError(f"response_format: {error}", "response_format") from error

    def select_tools(self) -> tuple[list[dict[str, Any]], str | None]:
        """Return the tools that `tool_choice` allows, and the `tool_choice` of LangChain's `bind_tools`."""
        tools = {tool.function.name: tool.model_dump(exclude_none=True) for tool in self.tools}
        match self.tool_choice:
            case "none":
                return [], None
            case "auto" | "required" as mode:
                names: list[Any] = list(tools)
            case {"type": "function", "function": {"name": str(name)}}:
                names, mode = [name], "required"
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*items]}}:
                names = list(map(_get_function_name, items))
            case _:
                raise RequestError(
                    "tool_choice must be none, auto, required, a function or allowed_tools", "tool_choice"
                )
        if not tools.keys() >= set(names) or (mode == "required" and not names):
            raise RequestError("tool_choice requires a function that is not in tools", "tool_choice")
        choice = None if mode == "auto" else names[0] if len(names) == 1 else "any"
        return [tools[name] for name in dict.fromkeys(names)], choice

    def convert_messages(self) -> list[BaseMessage]:
        """Convert `messages`. A tool result gets the name of its tool, which then identifies it as a source."""
        tool_names: dict[str | None, str] = {}
        converted = []
        for index, message in enumerate(self.messages):
            path = f"messages[{index}]"
            fields: dict[str, Any] = {"role": message.role, "content": message.get_content(path), "name": message.name}
            if message.role == "assistant":
                fields["tool_calls"] = [call.model_dump() for call in message.tool_calls or []]
                tool_names |= {call.id: call.function.name for call in message.tool_calls or []}
            elif message.role == "tool":
                if message.tool_call_id not in tool_names:
                    param = f"{path}.tool_call_id"
                    raise RequestError(f"{param} must be the ID of a tool call in an earlier message", param)
                fields |= {"tool_call_id": message.tool_call_id, "name": tool_names[message.tool_call_id]}
            converted.append(fields)
        return convert_to_messages(converted)


def _remove_patterns(node: Any) -> Any:
    """Return the JSON Schema `node` without the keyword `pattern`. A property of that name is not a string."""
    if isinstance(node, dict):
        kept = ((key, value) for key, value in node.items() if not (key == "pattern" and isinstance(value, str)))
        return {key: _remove_patterns(value) for key, value in kept}
    return list(map(_remove_patterns, node)) if isinstance(node, list) else node


def _get_function_name(tool: Any) -> str | None:
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return None
