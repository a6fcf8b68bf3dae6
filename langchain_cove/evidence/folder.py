"""A retriever for a directory of documents."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from pydantic import Field, PrivateAttr

from langchain_cove.aggregation import fuse
from langchain_cove.bm25 import BM25Index
from langchain_cove.evidence.loaders.directories import read_directory
from langchain_cove.evidence.passages import split_passages
from langchain_cove.runtime.errors import InputError


class FolderEvidence(BaseRetriever):
    """A BM25 retriever over the files in a directory, which it reads once, on construction. It skips hidden files.

    Files are split into passages of about 600 characters, each with its title, headings and table header. A directory
    may hold 100,000 files and 500 MB, an Office file 100 MB unpacked (1 GB with its pictures), and a workbook 5,000,000
    cells. Under the paper's methods, the words of the claim are searched for as well as the planned question.

    Attributes:
        path: The directory, which is read recursively.
        k: The maximum number of passages to return, 12 by default.
        embeddings: If set, a cosine similarity ranking is merged with the BM25 ranking by reciprocal rank fusion. Every
            passage is embedded once, on construction. A hosted embedding model is sent the files' text and the claims.
        unread: Maps each file that was not indexed to the reason. These are also logged as a warning.
    """

    path: Path
    k: int = Field(default=12, gt=0)
    embeddings: Embeddings | None = None
    unread: dict[str, str] = Field(default_factory=dict)
    _passages: list[tuple[str, str, str]] = PrivateAttr(default_factory=list)  # (text, title, URI)
    _index: BM25Index = PrivateAttr()
    _vectors: Any = PrivateAttr(default=None)

    def __init__(self, path: str | os.PathLike[str], **kwargs: Any) -> None:
        super().__init__(path=Path(path).expanduser(), **kwargs)  # type: ignore[call-arg]
        for file, sources in read_directory(self.path, self.unread):
            stem = file.stem.replace("_", " ").replace("-", " ")
            for part in sources:
                self._passages += [(*passage, part.source) for passage in split_passages(part.text, file_name=stem)]
        if not self._passages:
            raise InputError(f"the files in {self.path} hold no text")
        texts, titles, _ = zip(*self._passages, strict=True)
        self._index = BM25Index(texts, titles)
        if self.embeddings:
            vectors = np.asarray(self.embeddings.embed_documents(list(texts)), dtype=np.float32)
            self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        return self._rank_passages(query, self.embeddings.embed_query(query) if self.embeddings else None, k)

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        return self._rank_passages(query, await self.embeddings.aembed_query(query) if self.embeddings else None, k)

    def _rank_passages(self, query: str, query_vector: list[float] | None, k: int | None) -> list[Document]:
        ranking = self._index.search(query, count := k or self.k)
        if query_vector is not None:
            nearest = np.argsort(-(self._vectors @ np.asarray(query_vector, dtype=np.float32)), kind="stable")
            ranking = fuse([ranking, nearest[:count].tolist()])[:count]
        passages = (self._passages[index] for index in ranking)
        return [Document(text, metadata={"source": uri}) for text, _, uri in passages]
