"""python -m benchmarks.ranking.replies [--shared DIR]

Runs the parser on real replies, most of them malformed. They have no reference parse, so this lists the differences
from the common baseline, which treats every integer in the reply as a label.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from langchain_core.exceptions import OutputParserException

from benchmarks.harness import print_table, read_jsonl
from langchain_cove import RankingOutputParser


def main():
    parser = argparse.ArgumentParser(description="Parse real replies, and list those that need more than a regex.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the directory that holds data/")
    counts = Counter()
    for row in read_jsonl(parser.parse_args().shared / "data/ranking/replies/replies.jsonl"):
        reply, size = row["reply"], row["n"]
        try:
            parsed = [position + 1 for position in RankingOutputParser(items=[""] * size).parse(reply)]
        except OutputParserException:
            parsed = []
        baseline = [label for label in dict.fromkeys(map(int, re.findall(r"\d+", reply))) if 1 <= label <= size]
        counts["ranks nothing" if not parsed else "same as every integer" if parsed == baseline else "differs"] += 1
        if parsed != baseline or not parsed:
            print(f"{reply!r}\n    read as {parsed}")
    print_table(["reply", "count"], counts.most_common())


if __name__ == "__main__":
    main()
