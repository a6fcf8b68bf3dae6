"""Compare the latency of `ChainOfVerification` and the staged chain, with ChatOpenAI and a simulated loopback model.

python benchmarks/latency.py
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from langchain_core.runnables import RunnableLambda

from benchmarks.harness import print_table
from benchmarks.verification import staged
from langchain_cove import ChainOfVerification
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle, format_fact, format_question, get_texts, parse_facts

FIRST_TOKEN_SECONDS, SECONDS_PER_TOKEN, OUTPUT_PRICE_RATIO = 0.3, 0.02, 4
LIST_QUERY = "List 5 places whose region is the far north"
PORTS = [
    f"Port {first}{second}"
    for first in ("Al", "Bre", "Cor", "Dun", "El", "Fen")
    for second in ("by", "ton", "wick", "mere", "ford")
]
FILLER = "Boats come and go with the tide, and the town has grown up around its quays over many years. " * 2
ATTRIBUTES = ["oldest building", "busiest market", "longest bridge"]


def build_prose_case(sentence_count):
    """Build sentences of about 20 tokens. Every fifth is wrong, including the last: the worst case for pipelining."""
    facts, draft = {}, []
    for index, port in enumerate(PORTS[:sentence_count]):
        key = ATTRIBUTES[index % 3], port
        facts[key] = f"the one that the harbour guild built in {1700 + index}"
        draft.append(format_fact(*key, facts[key].replace("17", "18") if index % 5 == 4 else facts[key]))
    return "Describe the ports", " ".join(draft), facts


def build_two_fact_case(sentence_count):
    """Build sentences that state two facts each, which adds a check of the whole sentence."""
    query, _, facts = build_prose_case(sentence_count)
    draft = [
        f"{sentence[:-1]}, and its harbour dues is {index} pence."
        for index, sentence in enumerate(build_prose_case(sentence_count)[1].replace(". ", ".|").split("|"))
    ]
    return (
        query,
        " ".join(draft),
        facts | {("harbour dues", port): f"{index} pence" for index, port in enumerate(PORTS[:sentence_count])},
    )


def build_list_case():
    facts = {("region", port): "the south" if index == 4 else "the far north" for index, port in enumerate(PORTS[:8])}
    return LIST_QUERY, "\n".join(f"{number}. {port}" for number, port in enumerate(PORTS[:5], 1)), facts


class StagedOracle(Oracle):
    """An oracle that also answers the staged chain's plan and revise prompts, with the shortest valid replies."""

    def __call__(self, messages):
        if get_texts(messages)[0] not in (staged.PLAN_PROMPT, staged.REVISE_PROMPT):
            return super().__call__(messages)
        items = re.findall(r"(?m)^\d+\. (.*)", self.draft)
        stated_facts = [("region", item, "the far north") for item in items] or list(parse_facts(self.draft))
        if get_texts(messages)[0] == staged.PLAN_PROMPT:
            claims = [{"claim": format_fact(*fact), "question": format_question(*fact[:2])} for fact in stated_facts]
            return json.dumps({"claims": claims}, separators=(",", ":"))
        if items:
            correct_items = [fact[1] for fact in stated_facts if self.facts[fact[:2]] == fact[2]]
            return "\n".join(f"{number}. {item}" for number, item in enumerate(correct_items, 1))
        revised = self.draft
        for attribute, subject, value in stated_facts:
            revised = revised.replace(value, self.facts[attribute, subject])
        return revised


def build_retriever(facts):
    """Build a zero-latency retriever that returns four passages of about 500 characters, including the relevant one."""
    facts_by_port = {
        port: " ".join(format_fact(*key, facts[key]) for key in facts if key[1] == port) for _, port in facts
    }
    passages = {port: f"{port}\n{FILLER}{text} {FILLER}" for port, text in facts_by_port.items()}

    def search_passages(query):
        return [text for _, text in sorted(passages.items(), key=lambda entry: f"{entry[0]}?" not in query)][
            : 4 if "?" in query else 8
        ]

    return RunnableLambda(search_passages)


def measure_latency(case, system, interface):
    """Return the seconds and the weighted token count of one run. A separate server per run counts the tokens."""
    query, draft, facts, evidence = case
    with LoopbackModel(StagedOracle(draft, facts), FIRST_TOKEN_SECONDS, SECONDS_PER_TOKEN) as server:
        llm = server.create_client(stream_usage=True)
        chain, config = {
            "draft": lambda: (llm, None),
            "ours": lambda: (ChainOfVerification(llm, evidence=evidence, method="factor_revise"), None),
            "staged": lambda: (staged.build_staged_chain(llm, evidence), {"max_concurrency": 32}),
        }[system]()
        chain_input = query if system == "draft" else {"query": query}
        start = time.perf_counter()
        if interface == "first verdict":
            result = next(chunk for chunk in chain.stream(chain_input) if chunk.claims)
        elif interface == "first text":
            result = next(chain.as_text().stream(chain_input))
        else:
            result = (
                chain.invoke(chain_input, config)
                if interface == "invoke"
                else asyncio.run(chain.ainvoke(chain_input, config))
            )
        seconds = time.perf_counter() - start
        if system == "ours" and "invoke" in interface:
            validate_answer(result, facts)
        return seconds, server.input_tokens + OUTPUT_PRICE_RATIO * server.output_tokens


def validate_answer(result, facts):
    items = re.findall(r"(?m)^\d+\. (.*)", result.answer)
    stated_facts = [("region", item, "the far north") for item in items] or list(parse_facts(result.answer))
    if (
        not result.complete
        or len(stated_facts) != (5 if items else len(facts))
        or any(facts[fact[:2]] != fact[2] for fact in stated_facts)
    ):
        sys.exit(f"the answer is incorrect, so the timing is invalid: {result.answer}")


def compare_systems(cases):
    runs = [(system, interface) for system in ("staged", "ours") for interface in ("invoke", "ainvoke")]
    runs += [("draft", "invoke"), ("ours", "first verdict"), ("ours", "first text")]
    with ThreadPoolExecutor(len(cases) * len(runs)) as pool:
        futures = {}
        for name in reversed(cases):
            for run in runs:
                futures[name, *run] = pool.submit(measure_latency, cases[name], *run)
                time.sleep(0.8)  # stagger the runs, so that client construction does not contend for the GIL
    seconds = {key: future.result()[0] for key, future in futures.items()}
    cost = {key: future.result()[1] for key, future in futures.items()}
    ratios = [
        [
            *(
                seconds[name, "staged", interface] / seconds[name, "ours", interface]
                for interface in ("invoke", "ainvoke")
            ),
            cost[name, "ours", "invoke"] / cost[name, "staged", "invoke"],
        ]
        for name in cases
    ]
    times = [[f"{seconds[name, *runs[index]]:.1f} s" for index in (4, 5, 6, 0, 2)] for name in cases]
    means = list(map(statistics.geometric_mean, zip(*ratios, strict=True)))
    rows = zip([*cases, "geometric mean"], [*times, [""] * 5], [*ratios, means], strict=True)
    print_table(
        [
            "case",
            "draft alone",
            "first verdict",
            "first text",
            "staged",
            "ours",
            "speed-up",
            "with `ainvoke`",
            "tokens",
        ],
        [[name, *durations, *(f"{ratio:.2f}" for ratio in row)] for name, durations, row in rows],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--from", dest="origins", nargs="+", choices=["memory", "retriever"], default=["memory", "retriever"]
    )
    cases = {
        "a list of 5": build_list_case(),
        **{f"{count} sentences": build_prose_case(count) for count in (5, 10, 30)},
    }
    cases["10 sentences of two facts"] = build_two_fact_case(10)
    for origin in parser.parse_args().origins:
        measure_latency((*build_list_case(), None), "ours", "invoke")  # warm-up run for lazy imports
        print(f"\nFrom {origin}:")
        compare_systems(
            {name: (*case, build_retriever(case[2]) if origin == "retriever" else None) for name, case in cases.items()}
        )


if __name__ == "__main__":
    main()
