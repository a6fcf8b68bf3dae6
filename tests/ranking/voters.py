"""Fake rankers and models. They sort items in ascending order of the first number in each item."""

import json
import random
import re

from langchain_cove import PermutationSelfConsistency
from langchain_cove.testing import FunctionChatModel


def make_numbers(size, seed=0):
    return [str(number) for number in random.Random(seed).sample(range(size), size)]


def make_request(items):
    return {"instruction": "Smallest first", "items": items}


def rank_items(items=None, **options):
    return PermutationSelfConsistency(**options).invoke(make_request(make_numbers(12) if items is None else items))


def get_item_value(item):
    return int(re.search(r"\d+", str(getattr(item, "page_content", item)))[0])


def rank_perfectly(input):
    return sorted(range(len(input["items"])), key=lambda position: get_item_value(input["items"][position]))


def make_noisy_ranker(bias, noise):
    """Make a ranker with a linear position bias of up to `bias` ranks, and Gaussian noise of `noise` ranks."""

    def rank_noisily(input):
        items = input["items"]
        rng = random.Random(repr(items))
        scores = [
            get_item_value(item) + bias * index / len(items) + rng.gauss(0, noise) for index, item in enumerate(items)
        ]
        return sorted(range(len(items)), key=scores.__getitem__)

    return rank_noisily


def rank_alphabetically(input):
    return sorted(range(len(input["items"])), key=input["items"].__getitem__)


def echo_prompt_order(input):
    return list(range(len(input["items"])))


def parse_prompt_items(prompt):
    """Return each item's text, paired with the label or text that a reply uses for it."""
    if labelled := re.findall(r'(?s)<(item[A-Z]*) label="(.*?)">\n(.*?)\n</\1>', prompt):
        return [(text, label) for _, label, text in labelled]
    return [(text, text) for text in json.loads(prompt.rpartition("\nList: ")[2])]


def build_reply(prompt, ranker=rank_perfectly, is_relevant=lambda text: True):
    """Build a reply in the format that `prompt` requests: a JSON array of texts, or labels."""
    shown = parse_prompt_items(prompt)
    ranked = [shown[position] for position in ranker({"items": [text for text, _ in shown]})]
    if "\nSort all " not in prompt:
        return json.dumps([text for text, _ in ranked])
    reply = " > ".join(label for _, label in ranked)
    if '"Relevant:"' not in prompt:
        return reply
    relevant = ", ".join(label for text, label in ranked if is_relevant(text))
    return f"{reply}\nRelevant: {relevant}" if relevant else "Relevant: none"


def reply_to_messages(messages):
    return build_reply(messages[-1].text)


def make_model(*reply_options, **fields):
    return FunctionChatModel(lambda messages: build_reply(messages[-1].text, *reply_options), **fields)
