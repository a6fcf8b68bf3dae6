"""Measure the CPU time, peak memory and page size of `cove report`.

python -m benchmarks.report [--rows 10000 100000] [--keep DIRECTORY]

`cove batch` checks two versions of a synthetic support log with a scripted model. Its output lines are then repeated,
each with its own id and question, up to each row count. The second file is in reverse order.
"""

import argparse
import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.batch import run_batch_command, run_cove_command, write_rows
from benchmarks.harness import print_table, read_jsonl
from tests.fakes.loopback import LoopbackModel
from tests.fakes.support_log import SupportJudge, generate_support_rows

SEED_ROW_COUNT = 400


def create_seed_outputs(directory):
    """Run `cove batch` on both versions of the log, and return the output paths."""
    with LoopbackModel(SupportJudge()) as model:
        for name, error_rates in (("before", {}), ("after", {"Refunds": 0.65, "Shipping": 0.4})):
            rows = generate_support_rows(SEED_ROW_COUNT, error_rates, random.Random(name))
            write_rows(directory / "log.jsonl", rows)
            run_batch_command(directory / "log.jsonl", directory / f"{name}.jsonl", model)
    return [directory / "before.jsonl", directory / "after.jsonl"]


def repeat_records(path, row_count, is_reversed):
    records = sorted(read_jsonl(path), key=lambda record: record["id"])
    numbered = list(enumerate(islice(cycle(records), row_count)))
    for number, record in reversed(numbered) if is_reversed else numbered:
        columns = record["input"] | {"id": f"T{number}", "question": f"{record['input']['question']} (order {number})"}
        result = record["result"] and record["result"] | {"query": columns["question"]}
        yield record | {"id": columns["id"], "input": columns, "result": result}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--keep", type=Path, help="an existing directory for the two outputs of cove batch")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        seed_paths = create_seed_outputs(args.keep or Path(directory))
        paths, page, table = (
            [Path(directory, name) for name in ("1.jsonl", "2.jsonl")],
            Path(directory, "page.html"),
            [],
        )
        for row_count in args.rows:
            for index, (seed_path, path) in enumerate(zip(seed_paths, paths, strict=True)):
                write_rows(path, repeat_records(seed_path, row_count, is_reversed=bool(index)))
            for inputs in (paths[:1], paths):
                measurements = run_cove_command("report", *inputs, "--group-by", "topic", "--output", page)
                input_megabytes = sum(path.stat().st_size for path in inputs) // 10**6
                table.append([row_count, len(inputs), input_megabytes, *measurements, page.stat().st_size // 1000])
        print_table(["rows", "files", "input MB", "peak MiB", "CPU s", "page kB"], table)


if __name__ == "__main__":
    main()
