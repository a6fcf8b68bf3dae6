"""Hidden states of a small real model."""

import pytest
import torch
import transformers

from langchain_cove.local.hidden_states import LAYER_COUNT, HiddenStateEncoder

pytestmark = pytest.mark.timeout(600)
SMALL_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_hidden_state_depends_on_its_sources_and_not_on_the_rest_of_the_batch():
    source, statement = "The Varn lighthouse was built in 1871.", "It was built in 1871."
    inputs = [("Cats purr.", "When?", "", statement), (source, "When?", "Yes.", statement)]
    inputs.append((source, "When?", "", statement))
    (expected,) = HiddenStateEncoder(SMALL_CHAT, "cpu", False).encode_statements(inputs[-1:])
    unrelated, _, batched = HiddenStateEncoder(SMALL_CHAT, "cpu", False).encode_statements(inputs)
    assert batched.shape == unrelated.shape == (10, 576)  # one state per token of the statement
    assert batched == pytest.approx(expected, abs=0.1)
    assert unrelated != pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("source", ["Cats purr.", "The Varn lighthouse was built in 1871. " * 20])
def test_hidden_states_after_a_cached_prefix_match_one_plain_forward_pass(source):
    encoder = HiddenStateEncoder(SMALL_CHAT, "cpu", False)
    _, states = encoder.encode_statements([("Dogs bark.", "", "", "Yes."), (source, "", "", "It is old.")])
    tokens = encoder._last_prefix.tokens + encoder._tokenize_text("Statement: It is old.")
    reference = transformers.AutoModel.from_pretrained(SMALL_CHAT, num_hidden_layers=LAYER_COUNT, dtype=torch.float32)
    expected = reference(torch.tensor([tokens])).last_hidden_state[0, -len(states) :]
    assert torch.cosine_similarity(torch.tensor(states), expected).min() > 0.999
