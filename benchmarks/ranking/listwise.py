"""The baseline: LangChain's LLMListwiseRerank with its default settings."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import openai
from langchain_classic.retrievers.document_compressors import LLMListwiseRerank
from langchain_core.documents import Document

REPLY_TOKENS = 160  # about twice the JSON length of 20 ids


def run_listwise_reranker(chat_model, cases, args):
    """Return the ranked positions of each case, and the exception name if the reranker raised."""
    # The reply cache does not store parsed objects, so outcomes are cached in files instead.
    token_limit = None if args.uncapped else {"max_tokens": REPLY_TOKENS}
    llm = chat_model.model_copy(update={"cache": False, "extra_body": token_limit})
    cache_directory = args.cache / "listwise"
    cache_directory.mkdir(exist_ok=True)

    def get_outcome(case):
        path = (
            cache_directory
            / hashlib.sha256(repr((args.model, token_limit, case.instruction, case.items)).encode()).hexdigest()
        )
        if not path.exists():
            path.write_text(json.dumps(_rerank_case(llm, case)))
        return json.loads(path.read_text())

    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(get_outcome, cases))


def _rerank_case(llm, case):
    documents = [Document(item, id=str(position)) for position, item in enumerate(case.items)]
    reranker = LLMListwiseRerank.from_llm(llm, top_n=len(documents))
    try:
        return [int(document.id) for document in reranker.compress_documents(documents, case.instruction)], None
    except openai.APIError:  # a server error, which does not count against the reranker
        raise
    except Exception as error:
        return [], type(error).__name__
