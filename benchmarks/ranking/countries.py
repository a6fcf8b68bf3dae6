"""python -m benchmarks.ranking.countries [--model NAME | --relay DIRECTORY]

Sorts 60 countries and territories by area. The model sees only their names. The areas are the CIA World Factbook's.
"""

import random
import re

from benchmarks.harness import print_table
from benchmarks.ranking.scores import compute_kendall_tau
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import PermutationSelfConsistency

ITEM_COUNT = 60


def read_areas(directory):
    """Map each profile's name to its total area in square kilometres, if that is a plain number."""
    profiles = (path.read_text(encoding="utf-8") for path in sorted(directory.glob("*.md")))
    matches = (re.match(r"(?s)# ([^\n]+).*?## Area\s+Total: ([\d,.]+) sq km", profile) for profile in profiles)
    return {match[1]: float(match[2].replace(",", "")) for match in matches if match}


def main():
    args = build_model_parser("Sort 60 countries by area.").parse_args()
    areas = read_areas(args.shared / "data/facts/factbook/profiles")
    names = random.Random(0).sample(list(areas), ITEM_COUNT)
    model = BenchmarkModel(args)
    chain = PermutationSelfConsistency(model.llm, **model.run_limits)
    input = {"instruction": "Largest total area first, land and inland water", "items": names}
    [ranking] = model.unwrap_results(chain.batch([input], return_exceptions=True))
    tied = {position for tie in ranking.ties for position in tie}
    print_table(
        ["item", "sq km", "tied"],
        [[names[position], areas[names[position]], "yes" * (position in tied)] for position in ranking.order],
    )
    tau = compute_kendall_tau(ranking.order, [areas[name] for name in names])
    print(f"tau {tau:.3f}, agreement {ranking.agreement:.3f}, {ranking.usage.calls} calls, errors: {ranking.errors}")


if __name__ == "__main__":
    main()
