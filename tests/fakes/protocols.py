"""The wire formats of five providers, limited to plain-text chat."""

import json
import struct
import zlib
from dataclasses import dataclass
from typing import ClassVar


@dataclass
class TokenCounts:
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0


def get_text(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def encode_sse(data, event=None):
    return (f"event: {event}\n" if event else "").encode() + f"data: {json.dumps(data)}\n\n".encode()


class OpenAIProtocol:
    """The Chat Completions API, which Azure, vLLM and Ollama's /v1 also serve."""

    stream_type = "text/event-stream"
    reasons: ClassVar = {"stop": "stop", "length": "length", "refusal": "content_filter"}

    def __init__(self, path, request, fingerprint=None):
        self.path, self.request = path, request
        self._common_fields = {"id": "reply", "model": "loopback", "system_fingerprint": fingerprint}

    def get_messages(self):
        return self.request["messages"]

    def is_streamed(self):
        return self.request.get("stream")

    def build_error(self, status, message, code):
        fields = code if isinstance(code, dict) else {"type": code, "code": code}
        return {"error": {"message": message, **fields}}, {}

    def build_response(self, text, reason, usage):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
        return {**self._common_fields, "choices": [choice], "usage": self._build_usage(usage)}

    def encode_stream_start(self, usage):
        return b""

    def encode_token(self, text):
        return self._encode_delta({"role": "assistant", "content": text}, None)

    def encode_stream_end(self, reason, usage):
        includes_usage = self.request.get("stream_options", {}).get("include_usage")
        usage_event = (
            encode_sse({**self._common_fields, "choices": [], "usage": self._build_usage(usage)})
            if includes_usage
            else b""
        )
        return self._encode_delta({"role": "assistant"}, reason) + usage_event + b"data: [DONE]\n\n"

    def _encode_delta(self, delta, reason):
        return encode_sse({**self._common_fields, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    def _build_usage(self, usage):
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }


class AnthropicProtocol(OpenAIProtocol):
    reasons: ClassVar = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}

    def get_messages(self):
        system = [{"role": "system", "content": self.request["system"]}] if self.request.get("system") else []
        return [
            {"role": message["role"], "content": get_text(message["content"])}
            for message in system + self.request["messages"]
        ]

    def build_error(self, status, message, code):
        fields = code if isinstance(code, dict) else {"type": code or "api_error"}
        return {"type": "error", "error": {"message": message, **fields}}, {}

    def build_response(self, text, reason, usage):
        return {
            "id": "reply",
            "type": "message",
            "role": "assistant",
            "model": "loopback",
            "stop_reason": reason,
            "content": [{"type": "text", "text": text}] if text else [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "cache_read_input_tokens": usage.cached_tokens,
            },
        }

    def encode_stream_start(self, usage):
        start = self._encode_event(
            "message_start", message=self.build_response("", None, TokenCounts(usage.input_tokens, 0))
        )
        return start + self._encode_event("content_block_start", index=0, content_block={"type": "text", "text": ""})

    def encode_token(self, text):
        return self._encode_event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def encode_stream_end(self, reason, usage):
        last = self._encode_event(
            "message_delta", delta={"stop_reason": reason}, usage=self.build_response("", None, usage)["usage"]
        )
        return self._encode_event("content_block_stop", index=0) + last + self._encode_event("message_stop")

    def _encode_event(self, name, **fields):
        return encode_sse({"type": name, **fields}, name)


class GeminiProtocol(OpenAIProtocol):
    reasons: ClassVar = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}

    def get_messages(self):
        system = (
            [{**self.request["systemInstruction"], "role": "system"}] if "systemInstruction" in self.request else []
        )
        return [
            {"role": message["role"].replace("model", "assistant"), "content": get_text(message["parts"])}
            for message in system + self.request["contents"]
        ]

    def is_streamed(self):
        return ":streamGenerateContent" in self.path

    def build_error(self, status, message, code):
        """Use `code` as the error's `details` field."""
        return {"error": {"code": status, "message": message, "status": "ERROR", "details": code or []}}, {}

    def build_response(self, text, reason, usage):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": reason}
        counts = usage and {"promptTokenCount": usage.input_tokens, "candidatesTokenCount": usage.output_tokens}
        return {"candidates": [candidate], "usageMetadata": counts}

    def encode_token(self, text):
        return encode_sse(self.build_response(text, None, None))

    def encode_stream_end(self, reason, usage):
        return encode_sse(self.build_response("", reason, usage))


class BedrockProtocol(AnthropicProtocol):
    """The Converse API."""

    stream_type = "application/vnd.amazon.eventstream"
    reasons: ClassVar = {"stop": "end_turn", "length": "max_tokens", "refusal": "guardrail_intervened"}

    def is_streamed(self):
        return self.path.endswith("-stream")

    def build_error(self, status, message, code):
        names = {403: "UnrecognizedClientException", 404: "ResourceNotFoundException", 429: "ThrottlingException"}
        name = code or names.get(status, "ValidationException" if status < 500 else "InternalServerException")
        return {"message": message}, {"x-amzn-errortype": name}

    def build_response(self, text, reason, usage):
        message = {"role": "assistant", "content": [{"text": text}]}
        return {"output": {"message": message}, "stopReason": reason, **self._build_usage(usage)}

    def encode_stream_start(self, usage):
        return self._encode_event("messageStart", role="assistant")

    def encode_token(self, text):
        return self._encode_event("contentBlockDelta", contentBlockIndex=0, delta={"text": text})

    def encode_stream_end(self, reason, usage):
        stop = self._encode_event("contentBlockStop", contentBlockIndex=0) + self._encode_event(
            "messageStop", stopReason=reason
        )
        return stop + self._encode_event("metadata", **self._build_usage(usage))

    def _build_usage(self, usage):
        counts = {
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.input_tokens + usage.output_tokens,
        }
        return {"usage": {**counts, "cacheReadInputTokens": usage.cached_tokens}, "metrics": {"latencyMs": 1}}

    def _encode_event(self, name, **fields):
        """Encode a frame: two lengths and their checksum, string headers, the payload, and an overall checksum."""
        header_values = {
            b":event-type": name.encode(),
            b":content-type": b"application/json",
            b":message-type": b"event",
        }
        headers = b"".join(
            bytes([len(key)]) + key + struct.pack(">BH", 7, len(text)) + text for key, text in header_values.items()
        )
        payload = json.dumps(fields).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


class OllamaProtocol(OpenAIProtocol):
    stream_type = "application/x-ndjson"

    def build_error(self, status, message, code):
        return {"error": message}, {}

    def build_response(self, text, reason, usage):
        counts = usage and {
            "done_reason": reason,
            "prompt_eval_count": usage.input_tokens,
            "eval_count": usage.output_tokens,
        }
        return {
            "model": "loopback",
            "message": {"role": "assistant", "content": text},
            "done": bool(usage),
            **(counts or {}),
        }

    def encode_token(self, text):
        return json.dumps(self.build_response(text, None, None)).encode() + b"\n"

    def encode_stream_end(self, reason, usage):
        return json.dumps(self.build_response("", reason, usage)).encode() + b"\n"


def get_protocol_class(path):
    protocols = {
        "/v1/messages": AnthropicProtocol,
        "enerateContent": GeminiProtocol,
        "/converse": BedrockProtocol,
        "/api/chat": OllamaProtocol,
    }
    return next((protocol for path_part, protocol in protocols.items() if path_part in path), OpenAIProtocol)
