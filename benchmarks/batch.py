"""Measure the peak memory of `cove batch` on a simulated model, or compare its output with the Ray example's.

python -m benchmarks.batch memory
python -m benchmarks.batch ray        # needs ray[data]
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import print_table, read_jsonl
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import DRAFT, LIST_QUERY, Oracle

RAY_EXAMPLE_PATH = Path(__file__).parents[1] / "examples/ray_batch.py"
RAY_LOOPBACK_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def write_rows(path, rows):
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def get_model_flags(model):
    return ["--model", "openai:loopback", "--base-url", model.url]


def run_batch_command(source, output, model):
    return run_cove_command("batch", source, "--output", output, *get_model_flags(model))


def run_cove_command(*arguments):
    """Run `cove` in a subprocess and return its peak memory in MiB and its CPU seconds."""
    process = subprocess.Popen([sys.executable, "-m", "langchain_cove.cli", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 3):
        sys.exit(f"cove {arguments[0]} exited with status {process.returncode}")
    return usage.ru_maxrss // 1024, round(usage.ru_utime + usage.ru_stime)


def measure_memory(directory, model, row_counts):
    """Print memory by row count. One row in 100 has claims; the rest are code, which runs every stage with one call."""
    table = []
    for row_count in row_counts:
        source, output = directory / f"{row_count}.jsonl", directory / f"{row_count}.out"
        drafts = (f"```\nprint({number})\n```" if number % 100 else DRAFT for number in range(row_count))
        write_rows(source, ({"draft": draft, "note": "x" * 200} for draft in drafts))
        for run_name in ("first run", "resumed, with every row done"):
            measurements = run_batch_command(source, output, model)
            with output.open() as file:
                finished_count = sum(json.loads(line)["error"] is None for line in file)
            table.append([row_count, run_name, finished_count, *measurements])
    print_table(["rows", "run", "finished", "peak MiB", "CPU s"], table)


def compare_with_ray(directory, model, row_count):
    os.environ.update(RAY_LOOPBACK_ENVIRONMENT)
    import ray

    row_templates = [{"query": "Name two capitals"}, {"query": LIST_QUERY}, {"draft": DRAFT}, {"query": 7}]
    source, cove_output, ray_output = directory / "rows.jsonl", directory / "cove.out", directory / "ray.out"
    write_rows(source, ({"id": number, **row_templates[number % len(row_templates)]} for number in range(row_count)))
    run_batch_command(source, cove_output, model)

    # Ray's dashboard process queries cloud metadata services even when the dashboard and usage stats are disabled.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=200_000_000)
    with patch("sys.argv", [str(RAY_EXAMPLE_PATH), str(source), str(ray_output), *get_model_flags(model)]):
        runpy.run_path(str(RAY_EXAMPLE_PATH), run_name="__main__")

    expected, actual = (sorted(read_jsonl(path), key=lambda record: record["id"]) for path in (cove_output, ray_output))
    identical_count = sum(
        expected_record == actual_record for expected_record, actual_record in zip(expected, actual, strict=True)
    )
    print_table(
        ["rows", "with an error", "identical"],
        [[row_count, sum(bool(record["error"]) for record in actual), identical_count]],
    )
    sys.exit(identical_count != row_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["memory", "ray"])
    parser.add_argument("--rows", type=int, nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, LoopbackModel(Oracle()) as model:
        if args.benchmark == "memory":
            measure_memory(Path(directory), model, args.rows or [1000, 10_000])
        else:
            compare_with_ray(Path(directory), model, (args.rows or [200])[0])


if __name__ == "__main__":
    main()
