"""Measure the billed input for 200 sentences against 100,000 tokens of sources, with simulated prompt caches.

python -m benchmarks.verification.billing
"""

from benchmarks.harness import print_table
from langchain_cove import ChainOfVerification
from tests.fakes.billing import MODEL_NAMES, measure_billed_input


def build_runner(is_streamed, is_given):
    def run_chain(llm, draft, sources):
        chain_input = {"query": "What are the codes?", "draft": draft if is_given else None, "context": sources}
        chain = ChainOfVerification(llm).as_text()
        return "".join(chain.stream(chain_input)) if is_streamed else chain.invoke(chain_input)

    return run_chain


def main():
    runners = {
        "`invoke`": build_runner(False, True),
        "stream": build_runner(True, True),
        "`invoke`, drafting too": build_runner(False, False),
        "stream, drafting too": build_runner(True, False),
    }
    rows = [
        [provider, *("{:.1f}x in {} calls".format(*measure_billed_input(provider, run)) for run in runners.values())]
        for provider in MODEL_NAMES
    ]
    print_table(["provider", *runners], rows)


if __name__ == "__main__":
    main()
