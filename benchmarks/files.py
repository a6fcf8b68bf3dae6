"""Time the commands that read files, at a typical size and ten times that, with a zero-latency simulated model.

python -m benchmarks.files [NAME ...]

Each cell is the CPU time of the command's process, including startup. NAME selects the rows whose label contains it.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import docx
import openpyxl
import pptx

from benchmarks.batch import get_model_flags, write_rows
from benchmarks.harness import print_table
from benchmarks.interfaces import generate_word
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle, format_fact

RNG = random.Random(0)
WORDS = [generate_word(RNG) for _ in range(5000)]


def build_fact(number, is_wrong=False):
    return format_fact("code", f"Box {number}", f"K{number + is_wrong}")


def build_paragraph(number):
    return f"{' '.join(RNG.choices(WORDS, k=40)).capitalize()}. {build_fact(number)}"


def build_table(count):
    return [
        ["Item", "Note", "Price", "Stock"],
        *([f"Item {index}", build_fact(index), index * 1.5, index] for index in range(count)),
    ]


def write_document(path, count):
    """Write `count` paragraphs, slides, rows or records in the format that the suffix of `path` names."""
    match path.suffix:
        case ".docx":
            document = docx.Document()
            for index in range(count):
                document.add_paragraph(build_paragraph(index))
            document.save(path)
        case ".pptx":
            presentation = pptx.Presentation()
            for index in range(count):
                presentation.slides.add_slide(presentation.slide_layouts[1]).placeholders[1].text = build_paragraph(
                    index
                )
            presentation.save(path)
        case ".xlsx":
            workbook = openpyxl.Workbook()
            for row in build_table(count):
                workbook.active.append(row)
            workbook.save(path)
        case ".csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(build_table(count))
        case ".json":
            path.write_text(
                json.dumps([{"name": f"Item {index}", "note": build_fact(index)} for index in range(count)])
            )
        case _:
            path.write_text("".join(f"<h2>Part {index}</h2><p>{build_paragraph(index)}</p>" for index in range(count)))
    return path


def build_check_arguments(directory, *flags):
    (directory / "draft.md").write_text(" ".join(build_fact(index, index == 4) for index in range(5)))
    return ["check", directory / "draft.md", *flags]


def make_context_builder(suffix):
    return lambda directory, count: build_check_arguments(
        directory, "--context", write_document(directory / f"source.{suffix}", count)
    )


def build_evidence_arguments(directory, count):
    (directory / "docs").mkdir()
    suffixes = ["html", "docx", "pptx", "xlsx", "csv", "json"]
    for index in range(count):
        write_document(directory / f"docs/{index}.{suffixes[index % len(suffixes)]}", 20)
    return build_check_arguments(directory, "--evidence", directory / "docs")


def make_log_builder(command):
    def build_log_arguments(directory, count):
        with (directory / "log.csv").open("w", newline="") as file:
            log = csv.writer(file)
            log.writerow(["user_input", "response", "retrieved_contexts", "wrong_spans"])
            for index in range(0, 5 * count, 5):
                answer = [build_fact(index + offset, is_wrong=offset == 4 and index % 4 == 0) for offset in range(5)]
                sources = [build_paragraph(index + offset) for offset in range(5)]
                log.writerow(["Codes?", " ".join(answer), sources, answer[4:] * (index % 4 == 0)])
        return [command, directory / "log.csv", "--output", directory / "out.jsonl", "--edit", "none"]

    return build_log_arguments


def build_shared_context_arguments(directory, count):
    write_rows(directory / "in.jsonl", ({"draft": build_fact(index)} for index in range(100)))
    context = write_document(directory / "source.html", count)
    return ["batch", directory / "in.jsonl", "--output", directory / "out.jsonl", "--context", context]


CASES = [
    ("`check --context`, HTML", "sections", 200, make_context_builder("html")),
    ("`check --context`, DOCX", "paragraphs", 200, make_context_builder("docx")),
    ("`check --context`, PPTX", "slides", 30, make_context_builder("pptx")),
    ("`check --context`, XLSX", "rows", 2000, make_context_builder("xlsx")),
    ("`check --context`, CSV", "rows", 2000, make_context_builder("csv")),
    ("`check --context`, JSON", "records", 2000, make_context_builder("json")),
    ("`check --evidence`, those six formats", "files", 60, build_evidence_arguments),
    ("`batch` of 100 drafts with one `--context`", "sections", 200, build_shared_context_arguments),
    ("`batch`, a ragas log", "rows", 200, make_log_builder("batch")),
    ("`eval`, a ragas log", "rows", 200, make_log_builder("eval")),
]


def measure_cpu_time(build_arguments, count, model):
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log:
        command = [
            sys.executable,
            "-m",
            "langchain_cove.cli",
            *build_arguments(Path(directory), count),
            *get_model_flags(model),
        ]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            log.seek(0)
            sys.exit(log.read().decode()[-1000:])
    return f"{usage.ru_utime + usage.ru_stime:.1f} s"


def main():
    cases = [case for case in CASES if any(name in case[0] for name in sys.argv[1:] or [""])]
    with LoopbackModel(Oracle()) as model:
        rows = [
            [
                name,
                f"{count:,} {unit}",
                *(measure_cpu_time(build_arguments, size, model) for size in (count, 10 * count)),
            ]
            for name, unit, count, build_arguments in cases
        ]
    print_table(["command", "typical size", "CPU time", "at ten times the size"], rows)


if __name__ == "__main__":
    main()
