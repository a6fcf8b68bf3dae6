"""The default reranker, with its real cross-encoder."""

import pickle
from types import SimpleNamespace

import pytest
import torch
from langchain_core.documents import Document

from langchain_cove import EmbeddedChatModel, PermutationReranker
from langchain_cove.local.cross_encoder import CrossEncoder
from langchain_cove.local.loading import load_pretrained

pytestmark = pytest.mark.timeout(600)
QUERY = "What causes the tides?"
BREAD = "Knead the dough, leave it to rise, and bake it until the crust is brown. "
DOCUMENTS = [
    Document(BREAD, id="bread"),
    Document("", id="empty"),
    Document(BREAD * 80 + "Tides are caused by the pull of the moon on the oceans.", id="late"),
    Document("Mostly the moon, and partly the sun.", id="titled", metadata={"title": "What causes tides"}),
]


async def test_reranker_keeps_answers_beyond_the_first_window_or_in_a_title_and_drops_the_rest():
    reranker = pickle.loads(pickle.dumps(PermutationReranker(min_relevance=0.1)))
    relevant = reranker.compress_documents(DOCUMENTS, QUERY)
    assert {document.id for document in relevant} == {"late", "titled"}
    assert await reranker.acompress_documents(DOCUMENTS, QUERY) == relevant


def test_unrelated_document_scores_zero_and_a_long_query_is_accepted():
    assert PermutationReranker().compress_documents(DOCUMENTS[:1], QUERY)[0].metadata["relevance_score"] == 0
    assert len(PermutationReranker().compress_documents(DOCUMENTS[:2], QUERY * 300)) == 2


def test_scores_are_converted_to_float64_on_the_cpu(monkeypatch):
    class AppleGPUTensor(torch.Tensor):
        def double(self):
            raise TypeError("the MPS framework does not support float64")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    _, model = load_pretrained(CrossEncoder.model, "AutoModelForSequenceClassification", None, False)
    output = SimpleNamespace(logits=torch.zeros(1, 1).as_subclass(AppleGPUTensor))
    monkeypatch.setattr(model, "forward", lambda **_: output)
    assert CrossEncoder().score_relevance(QUERY, [BREAD]) == [0.5]


def test_cross_encoder_is_used_only_for_the_default_model_and_instruction():
    assert PermutationReranker(EmbeddedChatModel()).cross_encoder
    assert not PermutationReranker("local:some/other-model").cross_encoder
    assert not PermutationReranker(instruction="Newest first, on {query}").cross_encoder
