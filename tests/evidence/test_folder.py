import pickle

import pytest
from langchain_core.embeddings import Embeddings

from langchain_cove import FolderEvidence, InputError, Source
from langchain_cove.evidence.loaders import directories
from langchain_cove.evidence.passages import split_passages, split_sources
from tests.evidence.pdf_builder import build_pdf

RHEA = "# Rhea\n\n## Orbit\n\nAround Saturn, in 4.5 days\n\n## Size\n\n1,527,600 m across\n"


@pytest.fixture
def corpus_directory(tmp_path):
    (tmp_path / "rhea.md").write_text(RHEA)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/Io_moon.TXT").write_text("It has volcanoes.")
    (tmp_path / "zh.md").write_text("# 月球\n\n月球是地球的卫星。", encoding="utf-8")
    build_pdf("(Titan has methane lakes.) Tj").write(tmp_path / "titan.pdf")
    return tmp_path


@pytest.mark.parametrize(
    ("query", "text", "source"),
    [
        ("What does Rhea orbit?", "Rhea: Orbit\nAround Saturn, in 4.5 days", "rhea.md"),
        ("Is Rhea 1527600 m wide?", "Rhea: Size\n1,527,600 m across", "rhea.md"),
        ("What is on Io?", "Io moon\nIt has volcanoes.", "inner/Io_moon.TXT"),
        ("methane lake", "titan\nTitan has methane lakes.", "titan.pdf#page=1"),
        ("地球的卫星是什么？", "月球\n月球是地球的卫星。", "zh.md"),
    ],
)
def test_top_passage_includes_its_title(corpus_directory, query, text, source):
    top_result = pickle.loads(pickle.dumps(FolderEvidence(corpus_directory))).invoke(query)[0]
    assert (top_result.page_content, top_result.metadata["source"]) == (text, source)


def test_unrelated_query_returns_no_documents(corpus_directory):
    assert FolderEvidence(corpus_directory).invoke("cheese?") == []


def test_bom_and_crlf_do_not_affect_results(corpus_directory):
    expected = FolderEvidence(corpus_directory).invoke("Rhea")
    (corpus_directory / "rhea.md").write_bytes(RHEA.replace("\n", "\r\n").encode("utf-8-sig"))
    assert FolderEvidence(corpus_directory).invoke("Rhea") == expected


def test_unread_files_are_listed_and_logged(corpus_directory, caplog):
    files = {
        "bad.pdf": b"%PDF-",
        "old.txt": "é".encode("cp1252"),
        "wide.txt": "a".encode("utf-32"),
        "a.docx": b"",
        "e.md": b"",
    }
    (corpus_directory / ".git").mkdir()
    for name, content in (files | {".hidden.md": b"secret", ".git/notes.md": b"secret"}).items():
        (corpus_directory / name).write_bytes(content)
    evidence = FolderEvidence(corpus_directory)
    assert evidence.unread.keys() == files.keys() and all(name in caplog.text for name in files)
    assert "not UTF-8" in evidence.unread["old.txt"] and not evidence.invoke("secret")


def test_missing_empty_or_oversized_directory_is_rejected(tmp_path, corpus_directory, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        FolderEvidence(tmp_path / "nope")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="has no Markdown, text, PDF"):
        FolderEvidence(tmp_path / "empty")
    monkeypatch.setattr(directories, "MAX_FILES", 2)
    with pytest.raises(InputError, match="exceeds the limit of 2 files"):
        FolderEvidence(corpus_directory)


def test_long_section_is_split_without_losing_text():
    body = " ".join(f"Fact {number} is here." for number in range(300))
    results = [passage for passage, _ in split_passages(f"# Title\n{body}")]
    assert " ".join(passage.removeprefix("Title\n") for passage in results) == body
    assert max(map(len, results)) < 700


def test_table_keeps_its_header_in_every_passage():
    rows = [f"| Widget {number} | {number * 7} | {number * 11} |" for number in range(90)]
    results = [
        passage for passage, _ in split_passages("# Prices\n\n| Item | Net | Gross |\n|-|-|-|\n" + "\n".join(rows))
    ]
    assert len(results) > 2 and all(result.startswith("Prices\n| Item | Net | Gross |\n") for result in results)
    assert [line for result in results for line in result.splitlines() if "Widget" in line] == rows


def test_heading_with_no_body_is_a_passage():
    results = [passage for passage, _ in split_passages("# News\n## The shop closes in May\n## Staff\nWe hired two.")]
    assert results == ["News: The shop closes in May", "News: Staff\nWe hired two."]


@pytest.mark.parametrize(
    ("heading", "label"),
    [("## Using C#", "Using C#"), ("# #1 rule ##", "#1 rule"), ("Fees\nin Norway\n---", "Fees in Norway")],
)
def test_label_strips_only_heading_markers(heading, label):
    assert list(split_passages(f"{heading}\nText")) == [(f"{label}\nText", label)]


@pytest.mark.parametrize(("title", "label"), [("Norway", "Norway: Warranty"), ("Warranty", "Warranty")])
def test_long_source_keeps_its_title_above_its_own_heading(title, label):
    source = Source(text=f"{title}\n# Warranty\n{'It lasts two years. ' * 60}", source="a")
    assert [result.text.partition("\n")[0] for result in split_sources([source])] == [label, label]


def test_short_source_is_not_split_at_headings():
    source = Source(text=RHEA, source="a")
    assert list(split_sources([source])) == [source]


def test_terms_are_stemmed_for_the_corpus_language(tmp_path):
    (tmp_path / "a.md").write_text("Die alten Häuser wurden im letzten Jahr abgerissen.", encoding="utf-8")
    (tmp_path / "b.md").write_text("Die neue Brücke wird im nächsten Jahr eröffnet.", encoding="utf-8")
    assert [result.metadata["source"] for result in FolderEvidence(tmp_path).invoke("Wo ist das Haus?")] == ["a.md"]


def test_pdf_that_is_encrypted_with_no_password_is_read(tmp_path):
    writer = build_pdf("(Titan has methane lakes.) Tj")
    writer.encrypt(user_password="", owner_password="owner", algorithm="AES-256")
    writer.write(tmp_path / "titan.pdf")
    assert "methane" in FolderEvidence(tmp_path).invoke("methane")[0].page_content


def test_password_protected_pdf_is_reported_as_unread(corpus_directory):
    writer = build_pdf("(Titan has methane lakes.) Tj")
    writer.encrypt(user_password="secret")
    writer.write(corpus_directory / "titan.pdf")
    assert FolderEvidence(corpus_directory).unread == {"titan.pdf": "the file is password-protected"}


class TopicEmbeddings(Embeddings):
    """Embeds a text as one dimension per group of synonyms in `TOPICS`."""

    TOPICS = (("orbit", "circle"), ("across", "wide"), ("sings", "song"))

    def embed_query(self, text):
        return [float(any(word in text.lower() for word in topic)) for topic in self.TOPICS]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


async def test_embeddings_add_semantic_matches_to_bm25_matches(tmp_path):
    (tmp_path / "rhea.md").write_text(RHEA)
    (tmp_path / "wren.md").write_text("A wren sings.")
    (tmp_path / "zinc.md").write_text("Zinc is a metal.")
    assert FolderEvidence(tmp_path).invoke("What does it circle?") == []

    evidence = FolderEvidence(tmp_path, embeddings=TopicEmbeddings(), k=2)
    assert "Around Saturn" in evidence.invoke("What does it circle?")[0].page_content
    results = await evidence.ainvoke("zinc song")
    assert [result.metadata["source"] for result in results] == ["zinc.md", "wren.md"]
