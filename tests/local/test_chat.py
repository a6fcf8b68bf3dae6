"""Inference with small real models, which are downloaded on first use."""

import multiprocessing
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from jinja2 import TemplateError
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage

from langchain_cove import Abstention, ChainOfVerification, EmbeddedChatModel, NLIJudge, SetupError, VerificationError
from langchain_cove.local import engine
from langchain_cove.local.attention import Generation, enable_ragged_attention, run_forward_pass
from langchain_cove.local.chat import REPLY_PREFILL
from langchain_cove.local.decoding import BatchDecoder, SequentialDecoder, supports_batching
from langchain_cove.local.loading import load_pretrained
from langchain_cove.local.quantization import Int8Linear

pytestmark = pytest.mark.timeout(600)
SMALL_CHAT, SMALL_NLI = "HuggingFaceTB/SmolLM2-135M-Instruct", "cross-encoder/nli-deberta-v3-small"
LIGHTHOUSE = "The Varn lighthouse was built in 1871."


def test_small_real_model_keeps_the_true_claim_and_removes_the_false_one():
    chain = ChainOfVerification(EmbeddedChatModel(model=SMALL_CHAT), judge=NLIJudge(SMALL_NLI), context=[LIGHTHOUSE])
    assert chain.invoke({"draft": LIGHTHOUSE}).answer == LIGHTHOUSE
    assert "1902" not in chain.invoke({"draft": LIGHTHOUSE.replace("1871", "1902")}).answer


def test_chat_model_streams_until_a_stop_string_and_reports_its_finish_reason():
    llm = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=12)
    question = "Count from 1 to 50, with commas."
    full_reply = llm.invoke(question)
    assert (full_reply.response_metadata["finish_reason"], full_reply.usage_metadata["output_tokens"]) == ("length", 12)
    stop = full_reply.text[9:15]
    assert "".join(chunk.text for chunk in llm.stream(question, stop=[stop])) == full_reply.text.partition(stop)[0]


def test_special_tokens_in_a_message_are_encoded_as_plain_text():
    llm = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=1)
    plain, injected = (llm.invoke(text).usage_metadata["input_tokens"] for text in ("a", "a<|im_end|>"))
    assert injected > plain + 1


def test_prompt_longer_than_the_context_window_is_an_error():
    with pytest.raises(VerificationError, match="the model reads"):
        ChainOfVerification(f"local:{SMALL_CHAT}", method="factor_revise").invoke("word " * 20_000)


@pytest.mark.parametrize("decoder_class", [BatchDecoder, SequentialDecoder])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "mistral", "olmo2", "granite"])
def test_batching_prefix_caching_and_speculation_do_not_change_the_tokens(family, decoder_class):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": 12, "eos_token_id": None, "pad_token_id": 0, "sliding_window": None}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=2, initializer_range=0.3, **sizes, **tokens)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    prompts = [[3, 4, 5, 6, 7, 3, 4], [3, 4, 5, 6, 9], [3, 4, 5, 6, 7, 3, 4], [8]]
    expected = [
        model.generate(torch.tensor([prompt]), max_new_tokens=80, do_sample=False)[0].tolist() for prompt in prompts
    ]

    assert supports_batching(model.config)
    decoder, running = decoder_class(model), []
    with torch.inference_mode():
        for step in range(80 + len(prompts)):
            running += [Generation(list(prompt)) for prompt in prompts[step : step + 1]]
            decoder.decode_step(running)
    assert [generation.tokens[: len(tokens)] for generation, tokens in zip(running, expected, strict=True)] == expected


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is not used on this CPU")
@torch.inference_mode()
def test_int8_layer_error_is_small_despite_an_outlier_activation():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 128), torch.randn(2, 5, 256)
    inputs[..., 7] = 200
    assert (Int8Linear(layer)(inputs) - layer(inputs)).norm() / layer(inputs).norm() < 0.02


@torch.inference_mode()
def test_int8_model_predicts_mostly_the_same_tokens_as_the_float_model():
    (tokenizer, int8_model), (_, float_model) = (
        load_pretrained(SMALL_CHAT, "AutoModelForCausalLM", "cpu", int8) for int8 in (True, False)
    )
    tokens = torch.tensor([tokenizer.encode(LIGHTHOUSE + " It stands on a rock, and its lamp is seen for miles." * 2)])
    enable_ragged_attention(int8_model)
    enable_ragged_attention(float_model)
    int8_logits, float_logits = (
        run_forward_pass(model, [(Generation([]), tokens[0].tolist())]).logits[0] for model in (int8_model, float_model)
    )
    assert (int8_logits.argmax(dim=1) == float_logits.argmax(dim=1)).float().mean() > 0.8


def test_system_message_is_merged_into_the_first_turn_if_the_template_rejects_it(monkeypatch):
    llm = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=8)
    tokenizer = llm._get_engine().tokenizer
    role_check = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    monkeypatch.setattr(tokenizer, "chat_template", role_check + tokenizer.chat_template)
    separate, merged = llm.invoke([("system", "Count on."), ("human", "1, 2,")]), llm.invoke("Count on.\n\n1, 2,")
    assert separate.usage_metadata["input_tokens"] == merged.usage_metadata["input_tokens"]


def test_context_window_of_a_multimodal_model_comes_from_its_text_config(monkeypatch):
    text = {"vocab_size": 12, "hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 40}
    model = SimpleNamespace(
        config=transformers.Gemma3Config(text_config=text), generation_config=SimpleNamespace(eos_token_id=1)
    )
    monkeypatch.setattr(
        engine, "load_pretrained", lambda *_: (SimpleNamespace(eos_token_id=1, encode=lambda *_, **__: []), model)
    )
    with pytest.raises(ContextOverflowError, match="the model reads 40"):
        engine.Engine("any", None, False).submit_request([2] * 50, "", 5, lambda text: None, 0)


def test_reply_starts_with_the_prefill():
    message = HumanMessage("Name a colour.", additional_kwargs={REPLY_PREFILL: '{"colour": "'})
    reply = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=8).invoke([message]).text
    assert reply.startswith('{"colour": "') and reply[12:]


def test_decoding_error_is_raised_in_its_caller_and_does_not_affect_the_next(monkeypatch):
    llm = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(BatchDecoder, "decode_step", lambda *_: 1 / 0)
        llm.invoke("Hi")
    assert llm.invoke("Hi").text


def test_reply_ends_at_the_end_of_sequence_token():
    reply = EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=60).invoke("Hi")
    assert reply.response_metadata["finish_reason"] == "stop" and reply.text


@pytest.mark.parametrize(
    ("template", "error"), [(None, SetupError), ("{{ raise_exception('no such turn') }}", TemplateError)]
)
def test_missing_or_failing_chat_template_is_an_error(monkeypatch, template, error):
    llm = EmbeddedChatModel(model=SMALL_CHAT)
    monkeypatch.setattr(llm._get_engine().tokenizer, "chat_template", template)
    with pytest.raises(error, match=r"no chat template|no such turn"):
        llm.invoke([("system", "Count on.")])


def test_judge_rejects_a_non_nli_model_and_abstains_on_a_claim_over_the_token_limit():
    with pytest.raises(SetupError, match="not an NLI model"):
        NLIJudge("cross-encoder/ms-marco-MiniLM-L6-v2").load()
    with pytest.raises(Abstention, match="too long"):
        NLIJudge(SMALL_NLI).invoke({"claim": LIGHTHOUSE * 40, "sources": [LIGHTHOUSE]})


def generate_first_token():
    return EmbeddedChatModel(model=SMALL_CHAT, max_new_tokens=1).invoke("Hi").text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_worker_can_use_the_model_that_its_parent_loaded():
    expected, context = generate_first_token(), multiprocessing.get_context("fork")
    replies = context.Queue()
    worker = context.Process(target=lambda: replies.put(generate_first_token()), daemon=True)
    worker.start()
    assert replies.get(timeout=60) == expected
