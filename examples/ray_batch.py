"""Run `cove batch` on a Ray cluster: python examples/ray_batch.py IN OUT --model openai:gpt-5.5

It needs `pip install "ray[data]"`, and writes the same lines as `cove batch`. It holds the rows in memory and does not
resume, but `cove batch` can resume from its output. Each worker has its own `max_concurrency`. A `ChatOpenAI` object
cannot be pickled, so pass the model by name or build the chain in the worker.
"""

import argparse
import asyncio
import pickle

import ray

from langchain_cove import ChainOfVerification, load_model
from langchain_cove.batch.records import verify_row
from langchain_cove.batch.rows import read_rows


class Verifier:
    """A Ray actor. Each worker has its own copy of `chain`, and therefore its own `max_concurrency`."""

    def __init__(self, chain):
        self.chain = chain

    async def __call__(self, batch):
        records = await asyncio.gather(*(verify_row(self.chain, pickle.loads(row)) for row in batch["row"]))
        yield {"line": [record.to_line() for record in records]}


def verify_file(chain, source, output, workers):
    with open(source, encoding="utf-8-sig") as file:
        # Pickle each row, because a Ray table needs one schema and rows may differ in columns and types.
        rows = ray.data.from_items([{"row": pickle.dumps(row)} for row in read_rows(file, str(source))])
    pool = ray.data.ActorPoolStrategy(size=workers)
    lines = rows.map_batches(Verifier, fn_constructor_args=[chain], compute=pool, batch_size=16, num_cpus=1)
    with open(output, "x") as file:
        file.writelines(row["line"] for row in lines.iter_rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="IN")
    parser.add_argument("output", metavar="OUT")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    chain = ChainOfVerification(load_model(args.model, base_url=args.base_url))
    verify_file(chain, args.source, args.output, args.workers)
