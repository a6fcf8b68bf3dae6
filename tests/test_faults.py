"""Seeded runs through every interface, while a loopback server throttles, queues and fails the real client.

COVE_FAULT_SEEDS sets the number of runs.
"""

import asyncio
import json
import multiprocessing
import os
import random
import re
import threading
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from click.testing import CliRunner

from langchain_cove import ChainOfVerification, PermutationSelfConsistency, RankingError, VerificationError
from langchain_cove.cli import main
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.server import create_app
from tests.entry_points import SortingOracle, serve_app, wait_until
from tests.fakes.loopback import Fault, Limit, LoopbackModel
from tests.fakes.oracle import FACTS, format_fact, get_stage, parse_facts

SEEDS = int(os.environ.get("COVE_FAULT_SEEDS", 1000))
METHODS = ["joint", "two_step", "factored", "factor_revise", "quoted"]
CONTEXT = [format_fact(*key, value) for key, value in FACTS.items()]
LIMITS = {
    "throttled": Limit(slots=4, sends_retry_after=False),
    "rate_limited": Limit(per_minute=6000, sends_retry_after=False),
    "queued": Limit(slots=4, queues=True),
}
INHERITED = {}
NOISE = ["", "I'm sorry, I can't help with that.", '{"claims": [{"cl', "<think>supported", "}{ ][ 7 \x00", "Supported?"]


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr("langchain_cove.runtime.rate_limit._MIN_BACKOFF_SECONDS", 0.01)


def make_draft(query):
    query = query.splitlines()[-1]  # after any sources
    rng = random.Random(query)
    if "List" in query:
        return "\n".join(f"- {country}" for country in rng.sample(["France", "Kenya", "Spain", "Peru"], 2))
    return " ".join(format_fact(*key, rng.choice([FACTS[key], "Atlantis"])) for key in rng.sample(sorted(FACTS), 2))


class FaultInjector:
    """Fails one call in four, chosen by the prompt and its attempt number so that timing has no effect."""

    def __init__(self, can_hang=True):
        self.oracle, self.attempt_counts, self.injected, self.can_hang = (
            SortingOracle(make_draft),
            Counter(),
            set(),
            can_hang,
        )

    def __call__(self, messages):
        key, stage, text = zlib.crc32(json.dumps(messages).encode()), get_stage(messages), self.oracle(messages)
        self.attempt_counts[key] += 1
        rng = random.Random(f"{key} {self.attempt_counts[key]}")
        if rng.random() > 0.25:
            return text
        kinds = ["429", "500", "cut", "length", "refusal", "noise", "noise", *["drop", "hang"] * self.can_hang]
        self.injected.add((stage, kind := rng.choice(kinds)))
        if kind == "noise":  # noise in a draft would be valid text to verify, not a fault
            return "" if stage == "baseline" and "Order:" not in messages[-1]["content"] else rng.choice(NOISE)
        if kind.isdigit():
            return Fault("status", int(kind))
        return Fault(kind, text=text[: rng.randrange(len(text))] if kind == "length" else text)


def make_input(seed):
    if seed % 4 == 3:
        return {
            "instruction": f"A to Z {seed}",
            "items": random.Random(seed).choices(["ant", "bee", "cat", "dog"], k=4),
        }
    return [
        {"query": f"Facts {seed}"},
        {"draft": make_draft(str(seed))},
        {"query": f"{seed}: List 2 places whose continent is Europe"},
    ][seed % 4]


def validate_outcome(chain_input, outcome):
    """Assert the invariants of a result's fields, or of None if the run failed, and return its category."""
    if outcome is None:
        return "failed"
    if "items" in chain_input:
        assert sorted(outcome["order"]) == [0, 1, 2, 3]
        assert outcome["items"] == [chain_input["items"][index] for index in outcome["order"]]
        return "ranked" if outcome["complete"] else "ranked in part"
    draft = chain_input.get("draft") or make_draft(chain_input["query"])
    assert outcome["draft"] == draft or (
        draft.startswith(outcome["draft"]) and not outcome["complete"] and "query" in chain_input
    )
    supported = [claim["text"] for claim in outcome["claims"] if claim["verdict"] == "supported"]
    items = [format_fact("continent", country, "Europe") for country in re.findall(r"(?m)^- (.*)", outcome["answer"])]
    for attribute, subject, value in parse_facts(" ".join([*supported, *items, outcome["answer"]])):
        assert FACTS[attribute, subject] == value
    if any(claim["verdict"] == "unchecked" for claim in outcome["claims"]):
        assert not outcome["complete"] and "left out unchecked" in outcome["answer"]
    assert outcome["complete"] == (not outcome["errors"])
    return "complete" if outcome["complete"] else "incomplete"


def dump_outcome(outcome):
    if isinstance(outcome, VerificationError):
        return outcome.result.model_dump()
    return None if isinstance(outcome, RankingError) else outcome.model_dump()


def make_chain(seed, llm, timeout):
    if seed % 4 == 3:
        return PermutationSelfConsistency(llm, timeout=timeout, max_samples=4)
    method = METHODS[seed // 4 % 5]
    return ChainOfVerification(llm, method=method, context=CONTEXT if method == "quoted" else None, timeout=timeout)


def run_chain_sync(seed, llm, timeout):
    chain, chain_input = make_chain(seed, llm, timeout), make_input(seed)
    methods = [
        chain.invoke,
        lambda _: chain.batch([chain_input])[0],
        lambda _: concat_chunks(list(chain.stream(chain_input))),
    ]
    try:
        return validate_outcome(chain_input, dump_outcome(methods[seed % 3](chain_input)))
    except (VerificationError, RankingError) as error:
        return validate_outcome(chain_input, dump_outcome(error))


async def run_chain_async(seed, llm, timeout, slots):
    chain, chain_input = make_chain(seed, llm, timeout), make_input(seed)
    async with slots:
        try:
            if seed % 3 == 0:
                outcome = (await chain.abatch([chain_input]))[0] if seed % 2 else await chain.ainvoke(chain_input)
            elif seed % 3 == 1:
                outcome = concat_chunks([chunk async for chunk in chain.astream(chain_input)])
            else:
                outcome = [event async for event in chain.astream_events(chain_input)][-1]["data"]["output"]
        except (VerificationError, RankingError) as error:
            outcome = error
    return validate_outcome(chain_input, dump_outcome(outcome))


def get_runtime_threads():
    return {thread for thread in threading.enumerate() if thread.name == "cove"}


def get_seed_range(first_percent, last_percent):
    return range(SEEDS * first_percent // 100, SEEDS * last_percent // 100)


def run_seeds_on_threads(seeds, llm, timeout):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda seed: run_chain_sync(seed, llm, timeout), seeds))


async def run_chain_sync_and_async(server, seeds, timeout):
    """Return the count of each outcome, after asserting that no thread, task or request is leaked."""
    threads_before, half = get_runtime_threads(), len(seeds) // 2
    llm, slots = server.create_client(timeout=2 * timeout), asyncio.Semaphore(16)
    outcomes = run_seeds_on_threads(seeds[:half], llm, timeout)
    outcomes += await asyncio.gather(*(run_chain_async(seed, llm, timeout, slots) for seed in seeds[half:]))
    await asyncio.to_thread(wait_until, lambda: get_runtime_threads() <= threads_before and not server.in_flight)
    await llm.root_async_client.close()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    return Counter(outcomes)


@pytest.mark.timeout(SEEDS)
async def test_chains_keep_invariants_under_injected_faults():
    injector = FaultInjector()
    with LoopbackModel(injector) as server:
        outcomes = await run_chain_sync_and_async(server, get_seed_range(0, 66), timeout=1)
    assert all(outcomes[kind] > 20 for kind in ("complete", "incomplete", "ranked"))
    stages = {"baseline", "plan", "list", "joint", "verify", "verify_together", "judge", "review", "refill", "correct"}
    assert all(sum(stage == expected for stage, _ in injector.injected) >= 5 for expected in {*stages, "quoted"})


@pytest.mark.timeout(SEEDS)
@pytest.mark.parametrize(("number", "limit"), list(enumerate(LIMITS)))
async def test_runs_complete_under_rate_limits(number, limit):
    with LoopbackModel(SortingOracle(make_draft), 0.03, limit=LIMITS[limit]) as server:
        outcomes = await run_chain_sync_and_async(server, get_seed_range(66 + 4 * number, 70 + 4 * number), timeout=10)
    assert outcomes.keys() == {"complete", "ranked"}


@pytest.mark.timeout(SEEDS)
@pytest.mark.parametrize(("number", "limit"), list(enumerate(LIMITS)))
async def test_chains_keep_invariants_under_faults_and_rate_limits(number, limit):
    with LoopbackModel(FaultInjector(can_hang=False), 0.01, limit=LIMITS[limit]) as server:
        assert (await run_chain_sync_and_async(server, get_seed_range(78 + 4 * number, 82 + 4 * number), timeout=10))[
            "complete"
        ]


def run_seeds_in_worker(seeds):
    return run_seeds_on_threads(seeds, INHERITED["llm"], timeout=10)


@pytest.mark.timeout(SEEDS)
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="fork is unavailable")
def test_forked_workers_complete_under_faults():
    with LoopbackModel(FaultInjector(can_hang=False), 0.01) as server:
        llm = INHERITED["llm"] = server.create_client()
        outcomes = run_seeds_on_threads(get_seed_range(90, 92), llm, timeout=10)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            forked = pool.map_async(run_seeds_in_worker, [get_seed_range(92, 95), get_seed_range(95, 98)], 1)
            outcomes += run_seeds_on_threads(get_seed_range(98, 100), llm, timeout=10)
            assert all("complete" in results for results in [outcomes, *forked.get()])


def test_server_returns_valid_responses_under_faults():
    with (
        LoopbackModel(FaultInjector(can_hang=False)) as server,
        serve_app(create_app(server.create_client(max_retries=0))) as url,
    ):
        for seed in range(40):
            chain_input = make_input(seed)
            reply = httpx.post(
                f"{url}/{'rank' if 'items' in chain_input else 'cove'}/invoke", json={"input": chain_input}, timeout=60
            )
            assert reply.status_code in (200, 502)
            if reply.status_code == 200:
                validate_outcome(chain_input, reply.json()["output"])


def test_cli_exit_code_matches_the_result_under_faults():
    with LoopbackModel(FaultInjector(can_hang=False)) as server:
        for seed in range(0, 32, 2):
            chain_input = make_input(seed)
            flags = ["--json", "--model", "openai:any", "--base-url", server.url]
            result = CliRunner().invoke(main, ["ask", chain_input["query"], *flags])
            assert (
                result.exit_code
                == {"complete": 0, "incomplete": 3}[validate_outcome(chain_input, json.loads(result.stdout))]
            )
