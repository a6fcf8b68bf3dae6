"""Replays recorded turns of tau2-bench through `VerificationMiddleware`.

`calls` checks the state-changing tool calls, and `replies` verifies the replies of successful runs.
"""

import json
import random
from concurrent.futures import ThreadPoolExecutor

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import VerificationError, VerificationMiddleware
from langchain_cove.testing import FunctionChatModel

DOMAINS = ["airline", "retail"]
TUNING_MODULUS = 8  # a task whose number it divides is for tuning, and is never reported


def load_runs(args):
    """Return the runs of `args.split`, with LangChain messages."""
    runs = [run for domain in args.domains for run in read_jsonl(args.shared / f"data/agents/tau2/{domain}.jsonl")]
    runs = [run for run in runs if (int(run["id"].split("-")[1]) % TUNING_MODULUS == 0) == (args.split == "tune")]
    for run in runs:
        run["messages"] = messages = convert_to_messages(run["messages"])
        names = {call["id"]: call["name"] for message in messages for call in getattr(message, "tool_calls", [])}
        for message in messages:
            if isinstance(message, ToolMessage):
                message.name = names[message.tool_call_id]
    return runs


def sample_items(items, count):
    return items if count is None or count >= len(items) else random.Random(0).sample(items, count)


def replay_turns(model, turns, **options):
    """Run one agent step for each `(history, reply)`, and return its message and its number of checking calls."""

    def replay_turn(turn):
        history, reply = turn
        counter = CallCounter()
        middleware = VerificationMiddleware(model.llm.with_config(callbacks=[counter]), max_retries=0, **options)
        agent = create_agent(FunctionChatModel(lambda _: reply), middleware=[middleware])
        try:
            message = agent.invoke({"messages": history}, interrupt_before=["tools"])["messages"][-1]
        except VerificationError as error:
            message = AIMessage(f"(error: {error})")
        return message, counter.call_count

    with ThreadPoolExecutor(64) as executor:
        futures = [executor.submit(replay_turn, turn) for turn in turns]
    return model.unwrap_results([future.exception() or future.result() for future in futures])


class CallCounter(BaseCallbackHandler):
    call_count = 0

    def on_llm_end(self, *args, **kwargs):
        self.call_count += 1


def measure_calls(model, runs, count):
    labelled = [(run, label) for run in runs for label in run["write_calls"]]
    labelled = [
        *(item for item in labelled if not item[1]["is_correct"]),
        *sample_items([item for item in labelled if item[1]["is_correct"]], count),
    ]
    turns = []
    for run, label in labelled:
        messages, index = run["messages"], label["message_index"]
        calls = [call for call in messages[index].tool_calls if call["id"] == label["id"]]
        turns.append((messages[:index], AIMessage("", tool_calls=calls)))
    outcomes = replay_turns(model, turns, check_tools=True)
    blocks = {False: [], True: []}
    for (run, label), (message, _) in zip(labelled, outcomes, strict=True):
        (check,) = message.response_metadata["tool_checks"]
        blocks[label["is_correct"]].append(is_blocked := check["verdict"] != "allowed")
        if is_blocked == label["is_correct"]:
            kind = "correct" if label["is_correct"] else "incorrect"
            print(f"{run['id']} message {label['message_index']}: {kind} call {check['verdict']}")
            print(f"  {check['name']}({json.dumps(check['args'])})\n  {check['reason']}")
            print(f"  {check['source']}: {check['quote']!r}\n")
    rows = [
        ["correct" if is_correct else "incorrect", f"{sum(values)} of {len(values)}", format_interval(values)]
        for is_correct, values in blocks.items()
    ]
    print_table(["calls", "blocked", "share"], rows)
    print(f"\nModel calls for each checked call: {format_interval([call_count for _, call_count in outcomes])}")


def measure_replies(model, runs, count):
    positions = [
        (run, index)
        for run in runs
        for index, message in enumerate(run["messages"])
        if run["succeeded"] and message.type == "ai" and not message.tool_calls and index > 1  # 1 is a fixed greeting
    ]
    positions = sample_items(positions, count)
    results = []
    turns = [(run["messages"][:index], run["messages"][index].model_copy()) for run, index in positions]
    outcomes = replay_turns(model, turns, on_result=results.append)
    results_by_draft, unchanged_call_counts = {result.draft.strip(): result for result in results}, []
    for (run, index), (message, call_count) in zip(positions, outcomes, strict=True):
        draft = run["messages"][index].text.strip()
        if message.text.strip() == draft:
            unchanged_call_counts.append(call_count)
            continue
        print(f"=== {run['id']} message {index}\n{draft}\n--- became\n{message.text}")
        if result := results_by_draft.get(draft):
            failed = (claim for claim in result.claims if claim.verdict != "supported")
            print(*(f"- {claim.verdict}: {claim.text} ({claim.reason or claim.error})" for claim in failed), sep="\n")
            print(*(f"- {issue.kind}: {issue.description}" for issue in result.issues or []), sep="\n")
    print(f"Unchanged: {len(unchanged_call_counts)} of {len(positions)}")
    print(f"Of those, verified in one call: {unchanged_call_counts.count(1)}")
    print(f"Model calls for each reply: {format_interval([call_count for _, call_count in outcomes])}")


def main():
    parser = build_model_parser(__doc__)
    parser.add_argument("measure", choices=["calls", "replies"])
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=DOMAINS)
    parser.add_argument("--count", type=int, help="sample this many replies or correct calls; by default all")
    args = parser.parse_args()
    measure = measure_calls if args.measure == "calls" else measure_replies
    measure(BenchmarkModel(args), load_runs(args), args.count)


if __name__ == "__main__":
    main()
