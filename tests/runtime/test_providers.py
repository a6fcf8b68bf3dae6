"""Each provider's real client against a loopback server that implements its protocol."""

import asyncio
import math
import socket
import time

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import Generation, LLMResult
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_core.runnables import ConfigurableField, RunnableLambda

from langchain_cove import InputError, PermutationSelfConsistency, RankingError, SetupError, load_model
from langchain_cove.providers.base import Client
from langchain_cove.runtime.errors import (
    CallError,
    CallFailed,
    CallTimeout,
    PromptTooLong,
    ProviderUnavailable,
    Refusal,
)
from langchain_cove.runtime.retry import is_retryable
from tests.entry_points import SortingOracle
from tests.fakes.loopback import Fault, Limit, LoopbackModel
from tests.runtime.minimal_chain import (
    MinimalChain,
    echo_prompt,
    get_texts,
    invoke_async,
    invoke_sync,
    reply_in_sequence,
)

WORDS = [f"word{number}" for number in range(12)]
ANTHROPIC_SPEND_LIMIT = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
sync_and_async = pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr("langchain_cove.runtime.rate_limit._MIN_BACKOFF_SECONDS", 0.01)


def is_reply_complete(chain, invoke=invoke_sync):
    try:
        return not invoke(chain, ["?"])[0].is_truncated
    except CallError:
        return False


@sync_and_async
@pytest.mark.parametrize("streams", [False, True])
def test_reply_is_complete_and_usage_is_counted(provider, invoke, streams):
    with LoopbackModel(echo_prompt) as server:
        chain = MinimalChain(server.create_client(provider), streams)
        assert get_texts(invoke(chain, ["one two", "three"])) == ["one two", "three"]
    assert (chain.usage.calls, chain.usage.input_tokens) == (2, server.input_tokens)


@sync_and_async
def test_throttled_requests_are_retried_and_not_charged(provider, invoke):
    with LoopbackModel(echo_prompt, 0.02, limit=Limit(slots=1, sends_retry_after=False)) as server:
        chain = MinimalChain(server.create_client(provider))
        assert get_texts(invoke(chain, WORDS)) == WORDS
    assert chain.usage.calls == 12 and 0 < server.throttled_count <= 12


@sync_and_async
def test_server_error_is_attempted_three_times(provider, invoke):
    with LoopbackModel(reply_in_sequence(Fault("status", 500))) as server, pytest.raises(CallFailed) as raised:
        invoke(MinimalChain(server.create_client(provider)), ["?"])
    assert server.requests == 3 and not is_retryable(raised.value)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda llm: llm.bind(stop=["x"]).with_config(tags=["mine"]),
        lambda llm: llm | StrOutputParser(),
        lambda llm: llm.configurable_fields(temperature=ConfigurableField("temperature")),
        lambda llm: llm.with_fallbacks([RunnableLambda(lambda _: 1 / 0)]),
    ],
)
def test_sdk_retries_are_disabled_through_wrappers(wrap):
    with LoopbackModel(reply_in_sequence(Fault("status", 500))) as server, pytest.raises(CallFailed):
        MinimalChain(wrap(server.create_client())).invoke(["?"], {"configurable": {"temperature": 0.5}})
    assert server.requests == 3


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"], indirect=True)
def test_direct_calls_keep_sdk_retries(provider):
    with LoopbackModel(reply_in_sequence("ours", Fault("status", 500), "theirs")) as server:
        llm = server.create_client(provider)
        MinimalChain(llm).invoke(["?"])
        assert llm.invoke("?").text == "theirs"


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        *((name, Fault("status", 429, retry_after=0.4)) for name in ("openai", "azure", "anthropic", "bedrock")),
        ("openai", Fault("status", 402, "Wait", {"metadata": {"reason": "in_flight_budget_exhausted"}}, 0.4)),
        ("anthropic", Fault("status", 529, "Overloaded", "overloaded_error", 0.4)),
        ("gemini", Fault("status", 429, "You exceeded your current quota", [{"retryDelay": "0.4s"}], None)),
    ],
    indirect=["provider"],
)
def test_retry_after_is_honoured(provider, fault):
    times, replies = [], reply_in_sequence(fault, "done")
    with LoopbackModel(lambda messages: times.append(time.monotonic()) or replies(messages)) as server:
        assert get_texts(MinimalChain(server.create_client(provider)).invoke(["?"])) == ["done"]
    assert len(times) == 2 and times[1] - times[0] >= 0.4


@pytest.mark.parametrize(
    ("provider", "fault", "kind"),
    [
        *((name, Fault("status", 401), "key") for name in ("openai", "azure", "anthropic", "ollama")),
        *((name, Fault("status", 404), "model") for name in ("openai", "azure", "anthropic", "gemini", "ollama")),
        ("gemini", Fault("status", 400, "API key not valid.", [{"reason": "API_KEY_INVALID"}]), "key"),
        (
            "gemini",
            Fault("status", 429, "", [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]),
            "quota",
        ),
        ("bedrock", Fault("status", 403, "The security token included in the request is invalid."), "key"),
        ("bedrock", Fault("status", 400, "The provided model identifier is invalid."), "model"),
        ("openai", Fault("status", 429, "You exceeded your current quota", "insufficient_quota"), "quota"),
        ("openai", Fault("status", 402, retry_after=None), "quota"),
        *(
            ("openai", Fault("status", status, "Denied", {"type": error_type, "code": code}), "quota")
            for status, error_type, code in [
                (429, "insufficient_quota", "credit_balance_exhausted"),
                (429, "insufficient_quota", "a_future_code"),
                (429, None, "project_spend_limit_exceeded"),
                (422, "budget_exceeded", "422"),
                (429, "budget_exceeded", "429"),
            ]
        ),
        ("openai", Fault("embedded_error", 402, "Insufficient credits"), "quota"),
        ("anthropic", Fault("status", 429, "Denied", ANTHROPIC_SPEND_LIMIT, None), "quota"),
        ("anthropic", Fault("status", 400, "You have reached your specified API usage limits."), "quota"),
        ("anthropic", Fault("status", 400, "You have reached your specified workspace API usage limits."), "quota"),
        ("openai", Fault("status", 429, retry_after=7200), "throttled"),
        ("anthropic", Fault("status", 400, "Your credit balance is too low to access the API."), "quota"),
    ],
    indirect=["provider"],
)
def test_fatal_provider_error_stops_a_batch_after_one_request(provider, fault, kind):
    with LoopbackModel(reply_in_sequence(fault)) as server:
        errors = MinimalChain(server.create_client(provider), max_concurrency=1).batch(
            [["?"]] * 20, return_exceptions=True
        )
    assert [(type(error), error.kind) for error in errors] == [(ProviderUnavailable, kind)] * 20
    assert server.requests == 1


@sync_and_async
def test_closed_port_stops_the_run(provider, invoke):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        server = LoopbackModel(echo_prompt)
        server.root = server.url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(ProviderUnavailable, match=r"^the model cannot be reached"):
            invoke(MinimalChain(server.create_client(provider)), ["?"])


@sync_and_async
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("code", [429, "429", "rate_limit_exceeded"])
def test_429_inside_a_200_response_is_retried_as_throttling(code, streams, invoke):
    with LoopbackModel(reply_in_sequence(*[Fault("embedded_error", 429, "Slow down", code)] * 4, "done")) as server:
        chain = MinimalChain(server.create_client(), streams)
        assert get_texts(invoke(chain, ["?"])) == ["done"]
    assert (server.requests, chain.usage.calls) == (5, 1)


def test_403_after_a_success_fails_only_that_call():
    with LoopbackModel(reply_in_sequence("fine", Fault("status", 403, "Your input was flagged"))) as server:
        chain = MinimalChain(server.create_client())
        chain.invoke(["?"])
        with pytest.raises(CallFailed, match="rejected"):
            chain.invoke(["?"])


def test_content_filter_raises_refusal_without_retry():
    with (
        LoopbackModel(reply_in_sequence(Fault("status", 400, code="content_filter"))) as server,
        pytest.raises(Refusal) as raised,
    ):
        MinimalChain(server.create_client("azure")).invoke(["?"])
    assert server.requests == 1 and not is_retryable(raised.value)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("provider", "reason"),
    [
        *(("gemini", reason) for reason in ("RECITATION", "SPII", "OTHER", "MAX_TOKENS")),
        *(("bedrock", reason) for reason in ("guardrail_intervened", "content_filtered", "max_tokens")),
        *(("openai", reason) for reason in ("abort", "error", "a_reason_yet_to_be_invented")),
        ("anthropic", "pause_turn"),
        ("ollama", "length"),
    ],
    indirect=["provider"],
)
def test_abnormal_finish_reason_marks_reply_as_incomplete(provider, reason, streams):
    with LoopbackModel(reply_in_sequence(Fault(reason, text="So far so"))) as server:
        assert not is_reply_complete(MinimalChain(server.create_client(provider), streams))
        assert not is_reply_complete(MinimalChain(server.create_client(provider) | StrOutputParser(), streams))


@sync_and_async
@pytest.mark.parametrize("kind", ["cut", "unfinished"])
def test_interrupted_stream_is_incomplete_including_from_the_cache(provider, kind, invoke):
    with LoopbackModel(reply_in_sequence(Fault(kind, text="One two three four"))) as server:
        chain = MinimalChain(server.create_client(provider, cache=InMemoryCache()), streams=True)
        if provider == "bedrock" and kind == "unfinished":
            with pytest.raises(ConnectionError):
                invoke(chain, ["?"])
        else:
            assert (
                not is_reply_complete(chain, invoke) and server.requests == 1 and not is_reply_complete(chain, invoke)
            )


@pytest.mark.parametrize("kind", ["stop", "length"])
def test_completion_model_finish_reason_is_checked(kind):
    class CompletionModel(FakeListLLM):
        def _generate(self, *args, **kwargs):
            return LLMResult(generations=[[Generation(text="So far so", generation_info={"done_reason": kind})]])

    assert is_reply_complete(MinimalChain(CompletionModel(responses=[]))) == (kind == "stop")


def test_require_finish_signal_false_accepts_a_missing_finish_reason():
    with LoopbackModel(reply_in_sequence(Fault("unfinished", text="One two"))) as server:
        assert is_reply_complete(MinimalChain(server.create_client(require_finish_signal=False), streams=True))


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        ("openai", Fault("status", 400, "Too long", "context_length_exceeded")),
        ("openai", Fault("status", 400, "This model's maximum context length is 4096 tokens.")),
        (
            "openai",
            Fault("status", 400, "You passed 8193 input tokens. However, the model's context length is only 8192"),
        ),
        ("openai", Fault("status", 400, "The prompt (length 9000) is longer than the maximum model length of 8192.")),
        ("openai", Fault("status", 400, "the request exceeds the available context size")),
        ("openai", Fault("status", 429, "Request too large for gpt-5.5 on tokens per min", "rate_limit_exceeded")),
        ("anthropic", Fault("status", 400, "prompt is too long: 210000 tokens > 200000 maximum")),
        ("anthropic", Fault("status", 413, code="request_too_large")),
        ("gemini", Fault("status", 400, "The input token count exceeds the maximum number of tokens allowed")),
        ("bedrock", Fault("status", 400, "Input is too long for requested model.")),
    ],
    indirect=["provider"],
)
def test_context_overflow_raises_prompt_too_long_without_retry(provider, fault):
    with LoopbackModel(reply_in_sequence(fault)) as server, pytest.raises(PromptTooLong):
        MinimalChain(server.create_client(provider)).invoke(["?"])
    assert server.requests == 1


@pytest.mark.parametrize("provider", ["ollama", "openai"], indirect=True)
@pytest.mark.parametrize("sentences", [520, 5000])
def test_silent_truncation_raises_prompt_too_long_and_sets_the_context_window(provider, sentences):
    with LoopbackModel(reply_in_sequence("read"), limit=Limit(window=4096)) as server:
        llm = server.create_client(provider)
        assert get_texts(MinimalChain(llm).invoke(["The river runs past the old mill. " * 500])) == ["read"]
        with pytest.raises(PromptTooLong, match="only 4,096 tokens"):
            MinimalChain(llm).invoke(["The river runs past the old mill. " * sentences])
    assert Client(llm, {}, 1).context_window == 4096


@sync_and_async
@pytest.mark.parametrize(
    ("provider", "client_timeout"),
    [("openai", None), ("openai", 1.19), ("anthropic", 1.2), ("ollama", None)],
    indirect=["provider"],
)
def test_server_queue_time_is_excluded_from_the_timeout(provider, invoke, client_timeout):
    with LoopbackModel(echo_prompt, 0.16, limit=Limit(slots=1, queues=True)) as server:
        llm = server.create_client(provider, **({"timeout": client_timeout} if client_timeout else {}))
        MinimalChain(llm).invoke(["imports are slow"])
        assert get_texts(invoke(MinimalChain(llm, timeout=1.2), WORDS)) == WORDS
    assert client_timeout == 1.19 or server.requests == 13


@sync_and_async
def test_hung_request_raises_call_timeout(provider, invoke):
    with LoopbackModel(reply_in_sequence(Fault("hang"))) as server, pytest.raises(CallTimeout):
        invoke(MinimalChain(server.create_client(provider), timeout=0.2), ["?"])


@sync_and_async
def test_infinite_timeout_is_accepted(invoke):
    with LoopbackModel(echo_prompt) as server:
        for llm in (server.create_client(), load_model("ollama:any", base_url=server.root, timeout=math.inf)):
            assert get_texts(invoke(MinimalChain(llm, timeout=math.inf), ["a"])) == ["a"]


@pytest.mark.parametrize("limit", [{"max_concurrency": 2.5}, {"max_calls": 0}, {"timeout": None}], ids=str)
def test_invalid_limit_is_named_in_the_error(limit):
    with pytest.raises(InputError, match=f"^{next(iter(limit))} must be"):
        MinimalChain(RunnableLambda(echo_prompt), **limit)


@sync_and_async
def test_rate_limiter_wait_is_excluded_from_the_timeout(invoke):
    limiter = InMemoryRateLimiter(requests_per_second=1, check_every_n_seconds=0.01)
    with LoopbackModel(echo_prompt) as server:
        assert get_texts(invoke(MinimalChain(server.create_client(rate_limiter=limiter), timeout=0.7), ["a"])) == ["a"]


def test_call_cancelled_in_a_rate_limiter_sends_no_request():
    limiter = InMemoryRateLimiter(requests_per_second=5, check_every_n_seconds=0.01)
    with LoopbackModel(reply_in_sequence(Fault("status", 401))) as server:
        with pytest.raises(ProviderUnavailable):
            MinimalChain(server.create_client(rate_limiter=limiter)).invoke(WORDS)
        requests = server.requests
        time.sleep(0.5)
    assert server.requests == requests < 4


def test_default_stream_chunk_timeout_is_disabled(monkeypatch):
    monkeypatch.setenv("LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S", "0.05")
    with LoopbackModel(echo_prompt, first_token=0.3) as server:
        assert get_texts(invoke_async(MinimalChain(server.create_client(), streams=True), ["a"])) == ["a"]
    assert server.requests == 1


def test_model_works_on_successive_event_loops(provider):
    with LoopbackModel(echo_prompt) as server:
        chain = MinimalChain(server.create_client(provider))
        for _ in range(3):
            assert get_texts(invoke_async(chain, WORDS)) == WORDS
    assert server.requests == 36


def test_piped_model_works_on_successive_event_loops():
    with LoopbackModel(echo_prompt) as server:
        chain = MinimalChain(server.create_client() | StrOutputParser())
        assert get_texts(invoke_async(chain, WORDS)) == get_texts(invoke_async(chain, WORDS)) == WORDS


def test_model_works_after_direct_use_on_another_event_loop(provider):
    with LoopbackModel(echo_prompt, 0.02) as server:
        llm = server.create_client(provider)
        asyncio.run(llm.abatch(WORDS[:6]))
        assert get_texts(invoke_async(MinimalChain(llm), ["a"])) == ["a"]


@pytest.mark.parametrize(
    "name", ["openai:any", "gpt-5.5", "azure_openai:any", "anthropic:any", "google_genai:any", "ollama:any"]
)
def test_named_model_applies_timeout_and_detects_a_dropped_stream(name, monkeypatch):
    for variable in (
        "OPENAI_API_KEY",
        "AZURE_OPENAI_API_KEY",
        "OPENAI_API_VERSION",
        "ANTHROPIC_API_KEY",
        "GOOGLE_API_KEY",
    ):
        monkeypatch.setenv(variable, "none")
    with LoopbackModel(reply_in_sequence(Fault("unfinished", text="One two"), Fault("hang"))) as server:
        llm = load_model(name, base_url=server.root, timeout=0.3)
        assert not is_reply_complete(MinimalChain(llm, streams=True))
        with pytest.raises(CallTimeout, match="timed out"):
            MinimalChain(llm, timeout=30).invoke(["?"])


def test_missing_key_or_unknown_configured_model_stops_the_run(monkeypatch):
    for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    with LoopbackModel(echo_prompt) as server:
        with pytest.raises(ProviderUnavailable, match="lacks a valid key"):
            MinimalChain(load_model("anthropic:any", base_url=server.root)).invoke(["?"])
        with pytest.raises(SetupError, match="cannot load the configured model"):
            MinimalChain(server.create_client(configurable_fields=["model"])).invoke(
                ["?"], {"configurable": {"model": "what"}}
            )


@pytest.mark.parametrize("name", ["bedrock:amazon.nova-lite-v1:0", "bedrock_converse:amazon.nova-lite-v1:0"])
def test_named_bedrock_model_accepts_a_fractional_timeout(name, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "none")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with LoopbackModel(reply_in_sequence(Fault("status", 500))) as server, pytest.raises(CallFailed):
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.root)
        MinimalChain(load_model(name, timeout=7.5)).invoke(["?"])
    assert server.requests == 3


@pytest.mark.parametrize("success_count", [0, 3])
def test_ranking_keeps_its_samples_after_a_fatal_error(success_count):
    items = [f"item {number:02}" for number in range(60)]
    with LoopbackModel(
        lambda chat: (
            SortingOracle()(chat) if server.requests <= success_count else Fault("status", 402, retry_after=None)
        )
    ) as server:
        chain = PermutationSelfConsistency(server.create_client(), max_concurrency=1)
        with pytest.raises(RankingError, match="no quota left") as raised:
            chain.invoke({"instruction": "A to Z", "items": items})
    ranking = raised.value.ranking
    assert (sorted(ranking.items), len(ranking.samples), ranking.complete) == (items, success_count, False)
    assert isinstance(raised.value, SetupError) and server.requests <= success_count + 2


@pytest.mark.parametrize("provider", ["ollama"], indirect=True)
def test_each_configured_model_has_its_own_endpoint_and_context_window(provider):
    with LoopbackModel(reply_in_sequence("read"), limit=Limit(window=4096)) as server:
        default = server.create_client(provider)
        llm = default.configurable_fields(model=ConfigurableField("name"), temperature=ConfigurableField("temperature"))
        with pytest.raises(PromptTooLong):
            MinimalChain(llm).invoke(["The river runs past the old mill. " * 5000], {"configurable": {"name": "small"}})
    choices = [{}, {"temperature": 0.5}, {"name": "small"}, {"name": "other"}]
    clients = [Client(llm, {"configurable": choice}, 1) for choice in choices]
    assert [client.context_window for client in clients] == [32_000, 32_000, 4096, 32_000]
    assert [client.endpoint is Client(default, {}, 1).endpoint for client in clients] == [True, True, False, False]
