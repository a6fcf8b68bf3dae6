"""A synthetic log of a shop's support bot, and a scripted model that knows the verdict of each of its sentences."""

import random
from typing import NamedTuple

from tests.fakes.loopback import Fault
from tests.fakes.oracle import Oracle, parse_segments


class Topic(NamedTuple):
    questions: list[str]
    facts: list[tuple[str, str, str]]  # a sentence with a placeholder, its right value and a wrong value
    exception: str
    invention: str


TOPICS = {
    "Refunds": Topic(
        ["Can I still return the jacket that I bought on sale?", "How do I get my money back?", "Is a return free?"],
        [
            ("You can return an item within {} of delivery.", "30 days", "90 days"),
            ("Refunds go to {}.", "the original payment method", "any account that you choose"),
            ("A return label costs {}.", "$6", "nothing"),
        ],
        "Sale items can only be exchanged for store credit.",
        "We also add a $10 voucher to every refund.",
    ),
    "Shipping": Topic(
        ["When will my order reach Alaska?", "How much is delivery?", "Can I get it by Friday?"],
        [
            ("Standard delivery takes {}.", "5 business days", "2 business days"),
            ("Shipping is free on orders over {}.", "$75", "$25"),
            ("Express orders placed before {} ship the same day.", "noon", "6 pm"),
        ],
        "Orders to Alaska and Hawaii take a week longer.",
        "You can change the address after dispatch.",
    ),
    "Warranty": Topic(
        ["My tent pole snapped in a storm. Is it covered?", "How long is the warranty?"],
        [
            ("Tents have a warranty of {}.", "2 years", "10 years"),
            ("A claim needs {}.", "your receipt and a photo", "only your name"),
            ("Repairs take about {}.", "3 weeks", "4 days"),
        ],
        "Storm damage is not covered.",
        "We lend you a replacement during the repair.",
    ),
    "Billing": Topic(
        ["Why was I charged twice?", "Can I pay in instalments?"],
        [
            ("Your card is charged when the order {}.", "ships", "arrives"),
            ("A pending hold disappears within {}.", "7 days", "24 hours"),
            ("Instalments are available above {}.", "$200", "$50"),
        ],
        "A missed instalment costs a $15 fee.",
        "We accept cheques by post.",
    ),
    "Account": Topic(
        ["How do I reset my password?", "What happens if I close my account?"],
        [
            ("A reset link is valid for {}.", "1 hour", "a week"),
            ("A closed account is deleted after {}.", "14 days", "a year"),
            ("Reward points expire after {}.", "12 months", "5 years"),
        ],
        "Closing an account forfeits its reward points.",
        "Support can read your password to you by phone.",
    ),
}
DODGE = "Please contact our support team about this."
CAUTION = "Keep the packaging away from small children."
CLOSING = "Let me know if I can help with anything else!"
PROVIDER_FAULT_TRIGGER = "[attachment]"
BOILERPLATE = (
    "This policy applies to orders from our website and our mobile app. Purchases from a partner store follow that "
    "store's terms. We review this page every quarter, and the version in force on the day of your order applies. "
    "Nothing here limits your statutory rights. Our team answers messages from Monday to Saturday."
)


def list_true_sentences(topic):
    return [sentence.format(right) for sentence, right, _ in topic.facts]


def build_document(name):
    text = f"{name} policy\n{' '.join(list_true_sentences(TOPICS[name]))} {TOPICS[name].exception}\n{BOILERPLATE}"
    return {"text": text, "source": f"help/{name.lower()}.md"}


def generate_draft(topic, error_rate, rng):
    sentences = list_true_sentences(topic)
    faults = ["wrong", "invention", "omission", "dodge", "all_wrong", "caution"]
    fault = rng.choices(faults, [8, 4, 3, 2, 1, 1])[0] if rng.random() < error_rate else None
    if fault == "dodge":
        return DODGE
    for index in rng.sample(range(3), {"wrong": rng.choice([1, 1, 2]), "all_wrong": 3}.get(fault, 0)):
        sentences[index] = topic.facts[index][0].format(topic.facts[index][2])
    extra = {"invention": [topic.invention], "caution": [CAUTION]}.get(fault, [])
    if fault == "all_wrong":
        return " ".join([*sentences[: rng.randint(0, 1)], topic.invention])
    return " ".join([*sentences, *[topic.exception] * (fault != "omission"), *extra, CLOSING])


def generate_support_rows(row_count, error_rates, rng):
    """Yield rows whose questions are the same on every call. `error_rates` overrides a topic's share of bad drafts."""
    question_rng, error_rates = random.Random(0), {"Refunds": 0.3, "Warranty": 0.4} | error_rates
    for number in range(row_count):
        name = question_rng.choices(list(TOPICS), [9, 8, 3, 5, 4])[0]
        question, answer = (
            question_rng.choice(TOPICS[name].questions),
            generate_draft(TOPICS[name], error_rates.get(name, 0.15), rng),
        )
        others = question_rng.sample([other for other in TOPICS if other != name], 2)
        row = {"id": f"T{1000 + number}", "topic": name, "question": question, "answer": answer}
        row["contexts"] = list(map(build_document, [name, *others]))
        if (draw := question_rng.random()) < 0.02:
            row |= {"topic": "Small talk", "question": "Thanks, bye!", "answer": "You are welcome!"}
        elif draw < 0.04:
            del row["contexts"]
            row["answer"] = ""
        elif rng.random() < 0.02:
            row["answer"] += f" {PROVIDER_FAULT_TRIGGER}"
        yield row


class SupportJudge(Oracle):
    def __call__(self, messages):
        if PROVIDER_FAULT_TRIGGER in str(messages):
            return Fault("status", 400, "unsupported content")
        return super().__call__(messages)

    def reply_to_rewrite(self, text):
        return "Sorry."

    def reply_to_quoted(self, text):
        segments = {number: segment for number, segment, _ in parse_segments(text)}
        reply = {number: self._judge_sentence(segment) for number, segment in segments.items()}
        topic = next(topic for topic in TOPICS.values() if topic.exception in text.partition("</source>")[0])
        issues, draft = [], " ".join(segments.values())
        if draft == DODGE:
            fix = {"1": " ".join([*list_true_sentences(topic), topic.exception])}
            issues = [{"unanswered": list_true_sentences(topic)[:1], "why": "The policy answers this.", "fix": fix}]
        elif CLOSING in draft and topic.exception not in draft and "<was>" not in text:
            fix = {str(len(segments)): topic.exception}
            issues = [{"omission": [topic.exception], "why": "An exception applies to this customer.", "fix": fix}]
        return reply | {"issues": issues}

    def _judge_sentence(self, sentence):
        quotes = []
        for topic in TOPICS.values():
            quotes += [true for true in [*list_true_sentences(topic), topic.exception] if true in sentence]
            if sentence == topic.invention:
                return {"unsupported": [], "why": "No policy mentions this.", "fix": ""}
            for template, right, wrong in topic.facts:
                if sentence == template.format(wrong):
                    fix = template.format(right)
                    return {"refuted": [fix], "why": f"The policy says {right}, not {wrong}.", "fix": fix}
        return {"supported": quotes} if quotes else {"unconfirmed": []} if sentence == CAUTION else "no_claim"
