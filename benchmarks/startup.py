"""Time a whole `cove check` of a short draft and a context file, with a zero-latency simulated model over loopback.

python -m benchmarks.startup [--against CHECKOUT] [--runs N]

The commands are interleaved, and each cell is the median of N runs. Bytecode is cached, as it is after `pip install`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import print_table
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle, format_fact

REPOSITORY = Path(__file__).parent.parent
FACTS = {("code", f"Box {index}"): f"K{index}" for index in range(3)}


def measure_process(arguments, directory, environment):
    """Return the CPU seconds and the wall-clock seconds of one Python process, which must exit with 0."""
    start = os.times()
    subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, check=True)
    end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return cpu_seconds, end.elapsed - start.elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of this repository, to run the same command")
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    draft = " ".join(format_fact(*key, value) for key, value in FACTS.items())
    with tempfile.TemporaryDirectory() as directory, LoopbackModel(Oracle(draft, FACTS)) as server:
        for name in ("draft.md", "context.md"):
            Path(directory, name).write_text(draft)
        check = ["-m", "langchain_cove.cli", "check", "draft.md", "--context", "context.md"]
        check += ["--model", "openai:any", "--base-url", server.url]
        # Each case is (arguments, checkout, whether it reuses the cache directory).
        cases = {
            "cove check": (check, REPOSITORY, True),
            "cove check, with an empty cache directory": (check, REPOSITORY, False),
            **({"cove check, the other checkout": (check, args.against.resolve(), True)} if args.against else {}),
            "import langchain_openai": (["-c", "import langchain_openai"], REPOSITORY, True),
            "cove --help": (["-m", "langchain_cove.cli", "--help"], REPOSITORY, True),
        }
        timings = {name: [] for name in cases}
        for _ in range(1 + args.runs):  # the first run fills the caches, and is discarded
            for name, (arguments, checkout, reuses_cache) in cases.items():
                with tempfile.TemporaryDirectory() as empty_directory:
                    environment = os.environ | {
                        "PYTHONPATH": str(checkout),
                        "PYTHONDONTWRITEBYTECODE": "",
                        "PYTHONPYCACHEPREFIX": f"{directory}/bytecode",
                        "XDG_CACHE_HOME": directory if reuses_cache else empty_directory,
                    }
                    timings[name].append(measure_process(arguments, directory, environment))
    rows = [
        [name, *(f"{statistics.median(column):.2f} s" for column in zip(*runs[1:], strict=True))]
        for name, runs in timings.items()
    ]
    print_table(["command", "CPU time", "wall-clock time"], rows)


if __name__ == "__main__":
    main()
