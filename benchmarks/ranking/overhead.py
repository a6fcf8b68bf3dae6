"""python -m benchmarks.ranking.overhead

The chain's CPU time, with a ranker and a model that have no latency.
"""

import json
import random
import time
from statistics import median

from benchmarks.harness import print_table
from langchain_cove import PermutationSelfConsistency
from langchain_cove.testing import FunctionChatModel


def rank_noisily(items, noise):
    rng = random.Random(items[0] + items[-1])
    return sorted(range(len(items)), key=lambda position: int(items[position]) + rng.gauss(0, noise))


def make_ranker_options(noise):
    return {"ranker": lambda input: rank_noisily(input["items"], noise)}


def make_model_options(noise):
    def generate_reply(messages):
        items = json.loads(messages[-1].text.partition("List: ")[2])
        return json.dumps([items[position] for position in rank_noisily(items, noise)])

    return {"llm": FunctionChatModel(generate_reply)}


def measure_cpu_time(options, size, repeats):
    chain, times = PermutationSelfConsistency(**options), []
    for seed in range(repeats):
        input = {
            "instruction": "Smallest first",
            "items": list(map(str, random.Random(seed).sample(range(size), size))),
        }
        start_time = time.process_time()
        calls = chain.invoke(input).usage.calls
        times.append((1000 * (time.process_time() - start_time), calls))
    milliseconds, calls = map(median, zip(*times, strict=True))
    return [f"{calls:g}", f"{milliseconds:.1f}", f"{milliseconds / calls:.2f}"]


def main():
    settings = [(20, 0, 31), (20, 3, 31), (200, 3, 3), (2000, 3, 1)]
    print_table(
        ["voter", "items", "noise, in places", "calls", "CPU ms", "CPU ms a call"],
        [
            [name, size, noise, *measure_cpu_time(make_options(noise), size, repeats)]
            for name, make_options in (("ranker", make_ranker_options), ("chat model", make_model_options))
            for size, noise, repeats in settings
        ],
    )


if __name__ == "__main__":
    main()
