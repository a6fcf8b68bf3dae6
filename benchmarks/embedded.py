"""Compare the embedded default's speed with an earlier commit and other engines, and measure int8's accuracy loss.

python -m benchmarks.embedded chain CHECKOUT    CHECKOUT holds the commit to compare with
python -m benchmarks.embedded engines [--ollama NAME ... --base-url URL]
python -m benchmarks.embedded int8

The systems run one at a time, each in its own process. Loading time is excluded. `chain` keeps two processes loaded,
and needs 15 GB of memory.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
import transformers
from langchain_core.messages import convert_to_openai_messages

from benchmarks.harness import CALL_TIMEOUT_SECONDS, build_argument_parser, print_table
from benchmarks.verification.ragtruth import load_answers
from langchain_cove import EmbeddedChatModel, Source, load_model
from langchain_cove.local.chat import DEFAULT_MODEL
from langchain_cove.local.loading import load_pretrained
from langchain_cove.verification.formatting import format_sources
from langchain_cove.verification.small_model_prompts import SMALL_MODEL_PROMPTS

ROOT = Path(__file__).parent.parent
REPLY_TOKENS = 60
# This script runs in both commits, so it uses only their common API.
CHAIN_WORKER = """
import json, resource, sys, time
from langchain_cove import ChainOfVerification
chain = ChainOfVerification(timeout=3600, edit=sys.argv[1])
chain.verify.llm.load(), chain.verify.judge.load()
print(flush=True)
for line in sys.stdin:
    wall, cpu = time.perf_counter(), time.process_time()
    calls = chain.invoke(json.loads(line)).usage.calls
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, calls, peak]), flush=True)
"""


def start_worker(checkout, edit):
    worker = subprocess.Popen(
        [sys.executable, "-c", CHAIN_WORKER, edit],
        cwd=checkout,
        env={**os.environ, "PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    worker.stdout.readline()  # the worker prints an empty line once its models are loaded
    return worker


def measure_input(worker, chain_input):
    print(json.dumps(chain_input), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def benchmark_chain(args):
    # Only wrong answers need corrections, so they are the most expensive inputs.
    inputs = [row["input"] for row in load_answers(args.shared, "report", 90) if row["wrong"]][: args.answers]
    rows = []
    for edit in ("none", "correct"):
        # The checkouts alternate on each input, because a shared CPU's speed drifts over minutes.
        with start_worker(args.checkout, edit) as other, start_worker(ROOT, edit) as ours:
            samples = np.array([[measure_input(worker, item) for worker in (other, ours)] for item in inputs])
        means = samples.mean(axis=0)
        for name, (wall, cpu, calls, _), peak in zip(("the checkout", "ours"), means, samples[-1, :, 3], strict=True):
            cells = f"{wall:.0f}", f"{cpu:.0f}", f"{means[0, 1] / cpu:.1f}", f"{calls:.1f}", f"{peak:.1f}"
            rows.append([f'{name}, `edit="{edit}"`', *cells])
    print_table(["system", "seconds an answer", "CPU seconds", "speed-up in CPU time", "calls", "peak GB"], rows)


def build_correction_prompts():
    """Build the chain's most frequent prompt: correct one sentence from its source, after a shared prefix."""
    false_sentences = {
        "boris-johnson": "Boris Johnson was born in London, and was its mayor from 2008 to 2016.",
        "theresa-may": "Theresa May, who was born in Oxford, led the Labour Party.",
        "sadiq-khan": "Sadiq Khan was born in Tooting in 1980, and later became Mayor of London.",
        "gordon-brown": "Gordon Brown, a Labour politician, was Prime Minister from 2001 to 2010.",
        "liz-truss": "Liz Truss was born in Leeds, and is a Conservative politician.",
        "tony-blair": "Tony Blair was born in Cardiff, and became Prime Minister in 1997.",
    }
    return [
        SMALL_MODEL_PROMPTS["correct"].format_messages(
            sources=format_sources([Source(text=(ROOT / f"examples/politicians/{name}.md").read_text(), source=name)]),
            draft=f"<draft>\n<1>{sentence}</1>\n</draft>\n",
            notes="1: refuted.\n",
        )
        for name, sentence in false_sentences.items()
    ]


def _time_call(function):
    wall = time.perf_counter()
    token_count = function()
    return time.perf_counter() - wall, token_count


def _time_chat_model(llm):
    return _time_call(
        lambda: sum(reply.usage_metadata["output_tokens"] for reply in llm.batch(build_correction_prompts()))
    )


def _time_embedded_model():
    return _time_chat_model(EmbeddedChatModel(max_new_tokens=REPLY_TOKENS).load())


def _time_ollama(name, base_url):
    llm = load_model(f"openai:{name}", base_url=base_url, timeout=CALL_TIMEOUT_SECONDS)
    llm.invoke("Reply with one word.", max_tokens=1)
    return _time_chat_model(llm.bind(temperature=0, max_tokens=REPLY_TOKENS))


def _time_transformers():
    tokenizer, model = load_pretrained(DEFAULT_MODEL, "AutoModelForCausalLM", None, False)
    prompts = [
        tokenizer.apply_chat_template(
            convert_to_openai_messages(messages), add_generation_prompt=True, return_dict=False
        )
        for messages in build_correction_prompts()
    ]
    greedy = transformers.GenerationConfig(
        max_new_tokens=REPLY_TOKENS, do_sample=False, eos_token_id=tokenizer.eos_token_id
    )
    batching_config = transformers.ContinuousBatchingConfig(page_size=32, num_blocks=96, max_batch_tokens=384)

    def generate_replies():
        replies = model.generate_batch(prompts, greedy, continuous_batching_config=batching_config, progress_bar=False)
        return sum(len(reply.generated_tokens) for reply in replies.values())

    return _time_call(generate_replies)


def _run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def benchmark_engines(args):
    timings = {"ours": _run_in_subprocess(_time_embedded_model)}
    timings |= {f"Ollama, {name}": _run_in_subprocess(_time_ollama, name, args.base_url) for name in args.ollama}
    timings["transformers"] = _run_in_subprocess(_time_transformers)
    print_table(
        ["engine", "seconds", "tokens written", "our speed-up"],
        [
            [name, f"{seconds:.1f}", token_count, f"{seconds / timings['ours'][0]:.2f}"]
            for name, (seconds, token_count) in timings.items()
        ],
    )


@torch.inference_mode()
def _predict_tokens(texts, in_int8):
    tokenizer, model = load_pretrained(DEFAULT_MODEL, "AutoModelForCausalLM", None, in_int8)
    encoded = [torch.tensor(tokenizer(text)["input_ids"][:200]) for text in texts]
    logits = torch.cat([model(ids[None].to(model.device)).logits[0, :-1].float().cpu() for ids in encoded])
    loss = torch.nn.functional.cross_entropy(logits, torch.cat([ids[1:] for ids in encoded]))
    return logits.argmax(dim=1).numpy(), float(loss.exp())


def benchmark_int8(args):
    files = sorted((args.shared / "data/facts/factbook/profiles").iterdir())[::90]
    texts = [file.read_text(encoding="utf-8") for file in files]
    predictions = {name: _run_in_subprocess(_predict_tokens, texts, name == "int8") for name in ("floats", "int8")}
    print_table(
        ["weights", "tokens", "perplexity", "same next token"],
        [
            [name, len(tokens), f"{perplexity:.2f}", f"{(tokens == predictions['floats'][0]).mean():.1%}"]
            for name, (tokens, perplexity) in predictions.items()
        ],
    )


if __name__ == "__main__":
    parser = build_argument_parser(__doc__)
    parser.add_argument("benchmark", choices=["chain", "engines", "int8"])
    parser.add_argument("checkout", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("--answers", type=int, default=8)
    parser.add_argument("--ollama", metavar="NAME", nargs="+", default=[], help="the same model, as Ollama names it")
    arguments = parser.parse_args()
    {"chain": benchmark_chain, "engines": benchmark_engines, "int8": benchmark_int8}[arguments.benchmark](arguments)
