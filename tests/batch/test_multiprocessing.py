import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from langchain_cove import ChainOfVerification, FolderEvidence, PermutationSelfConsistency, load_model
from tests.entry_points import SortingOracle
from tests.fakes.loopback import LoopbackModel


def test_both_chains_give_the_same_result_in_another_process(tmp_path: Path):
    (tmp_path / "peru.md").write_text("The capital of Peru is Lima.")
    with (
        LoopbackModel(SortingOracle()) as model,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        llm = load_model("openai:loopback", base_url=model.url)
        for chain, request in [
            (ChainOfVerification(llm, evidence=FolderEvidence(tmp_path)), "Name two capitals"),
            (PermutationSelfConsistency(llm), {"instruction": "Alphabetical", "items": ["b", "c", "a"]}),
        ]:
            local_result = chain.invoke(request)
            assert local_result.complete
            assert pool.submit(chain.invoke, request).result() == local_result
