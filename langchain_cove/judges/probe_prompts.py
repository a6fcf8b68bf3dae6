"""The few-shot prompts with which `EmbeddedJudge` asks the chat model for a word or a line."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FewShotPrompt:
    """An instruction, and examples of a request with its reply. A reply is one line of at most `max_tokens`."""

    instruction: str
    examples: tuple[tuple[str, str], ...]
    max_tokens: int = 1
    stop: tuple[str, ...] = ()
    """Replies that need no further tokens. They are returned as an empty string."""

    def format_turns(self, request: str) -> list[tuple[str, str]]:
        turns = [turn for example, reply in self.examples for turn in (("user", example), ("ai", reply))]
        return [("system", self.instruction), *turns, ("user", request)]


STATEMENT_TEMPLATE = "Sources:\n{}\n\nStatement: {}"
GAP_PREMISE_TEMPLATE = (
    "I read {opening}, and I could not find {topic}. "
    "The sources, documents and passages provided do not mention {topic}."
)
"""`opening` is the statement's first two words, which may be its name for the sources, such as "The label"."""
GAP_HYPOTHESIS_TEMPLATE = "This tells us {}."
SUBJECTS_TEMPLATE = "A: {}\nB: {}"
_FIGURES = (
    "The ferry carried 80 cars in May and 92 in June. A car costs $14 and a van $21. Residents get 10% off. "
    "A cabin is $9 extra. Of 250 seats, 45 are outside."
)

EXPRESSION_PROMPT = FewShotPrompt(
    "Write the arithmetic expression over the sources' figures that gives X. Use only the figures that the "
    "statement is about. Reply None if X cannot be calculated from them.",
    (
        (STATEMENT_TEMPLATE.format(_FIGURES, "It carried X cars in the two months."), "80 + 92"),
        ("Statement: A car is $X cheaper than a van.", "21 - 14"),
        ("Statement: The crossing takes X minutes.", "None"),
        ("Statement: X% of the seats are outside.", "45 / 250 * 100"),
        ("Statement: A resident saves $X on a van.", "21 * 10 / 100"),
        ("Statement: Two vans and a car cost $X.", "2 * 21 + 14"),
        ("Statement: Car traffic rose by X% in June.", "(92 - 80) / 80 * 100"),
    ),
    max_tokens=48,
    stop=("None", "="),
)
SENTENCE_TYPE_PROMPT = FewShotPrompt(
    "Classify the sentence. Missing: it says that some information is not given; copy the words that name it. "
    "Safety: it warns the reader, or tells them how to avoid injury or damage. Fact: anything else.",
    (
        ("The ferry has no cafe.", "Fact"),
        ("The text does not say when Ida left.", "Missing: when Ida left"),
        ("Turn off the gas before you move the stove.", "Safety"),
        ("Book online and print your ticket.", "Fact"),
        ("Discounts are not mentioned.", "Missing: Discounts"),
        ("The captain warned of a storm.", "Fact"),
        ("The pills may cause drowsiness.", "Safety"),
    ),
    max_tokens=40,
    stop=("Fact",),
)
PEERS_PROMPT = FewShotPrompt(
    "Are A and B about two different named things of one kind, such as two products, plans, places or people? "
    "Reply Yes or No.",
    (
        (SUBJECTS_TEMPLATE.format("Kite 2. It weighs 300 g.", "Kite Mini. It folds flat."), "Yes"),
        (SUBJECTS_TEMPLATE.format("Billing. Invoices are sent monthly.", "Support. Write to us any time."), "No"),
        (SUBJECTS_TEMPLATE.format("Ida Moss is a vet.", "Raj Patel teaches law in Hull."), "Yes"),
        (SUBJECTS_TEMPLATE.format("Kite 2. It weighs 300 g.", "Warranty. All our goods are covered."), "No"),
        (SUBJECTS_TEMPLATE.format("Rinse the rice twice.", "Boil it for ten minutes."), "No"),
    ),
)
