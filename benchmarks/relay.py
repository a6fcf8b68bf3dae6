"""A chat model whose replies are written between runs, by a capable model that sees only the prompts.

Each run writes the pending prompts to DIRECTORY/prompts.txt. Put {"id": "reply", ...} in a new
DIRECTORY/replies-N.json and run again, until no prompt is pending. Tokens are estimated as characters divided by four.
"""

import hashlib
import json
import os
import sys
import time

from langchain_core.messages import AIMessage

from langchain_cove import SetupError
from langchain_cove.testing import FunctionChatModel


class Relay:
    def __init__(self, directory):
        self.directory, self.replies, self.pending = directory, {}, {}
        directory.mkdir(parents=True, exist_ok=True)
        for path in sorted(directory.glob("replies-*.json")):
            self.replies |= json.loads(path.read_text(encoding="utf-8"))

    def create_model(self):
        return FunctionChatModel(self._get_reply, profile={"max_input_tokens": 128_000})

    def _get_reply(self, messages):
        turns = [(message.type, str(message.text)) for message in messages]
        key = hashlib.sha1(json.dumps(turns).encode()).hexdigest()[:8]
        if key not in self.replies:
            self.pending[key] = turns
            time.sleep(2)  # SetupError aborts the run, so let concurrent calls record their prompts first
            raise SetupError(f"no reply for prompt {key}")
        reply = self.replies[key]
        reply = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        input_tokens, output_tokens = sum(len(text) for _, text in turns) // 4, len(reply) // 4 + 1
        usage = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        return AIMessage(reply, usage_metadata=usage)

    def exit_if_pending(self):
        prompts_by_prefix = {}
        for key, turns in sorted(self.pending.items()):
            text = "\n".join(f"[{role}]\n{text}" for role, text in turns)
            prompts_by_prefix.setdefault(text[:120], {})[key] = text
        sections = []
        for _, prompts in sorted(prompts_by_prefix.items()):
            common_prefix = "".join(os.path.commonprefix(list(prompts.values())).rpartition("\n")[:2])  # noqa: RUF071
            sections.append(f"##### EACH PROMPT IN THIS SECTION STARTS WITH\n{common_prefix}")
            sections += [f"=== PROMPT {key}\n{text.removeprefix(common_prefix)}\n" for key, text in prompts.items()]
        (self.directory / "prompts.txt").write_text("\n".join(sections), encoding="utf-8")
        if self.pending:
            sys.exit(f"{len(self.pending)} prompts are pending in {self.directory / 'prompts.txt'}")
