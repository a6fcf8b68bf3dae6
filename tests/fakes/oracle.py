"""A deterministic fake model for tests and latency benchmarks that answers verification prompts from a fact table.

It tests control flow and scheduling, not prompt quality. Only sentences of the form "The ATTRIBUTE of SUBJECT is
VALUE." count as claims. A list query has the form "List 3 places whose ATTRIBUTE is VALUE".
"""

import json
import re

from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.prompts import DEFAULTS, TASK_NO_VERDICTS

FACTS = {
    ("capital", "France"): "Paris",
    ("capital", "Peru"): "Lima",
    ("capital", "Kenya"): "Nairobi",
    ("currency", "Japan"): "the yen",
    ("continent", "France"): "Europe",
    ("continent", "Spain"): "Europe",
    ("continent", "Italy"): "Europe",
    ("continent", "Norway"): "Europe",
    ("continent", "Peru"): "South America",
    ("continent", "Kenya"): "Africa",
    ("continent", "Japan"): "Asia",
}
DRAFT = "The capital of France is Paris. The capital of Peru is Cusco. Enjoy the trip!"
LIST_QUERY = "List 3 places whose continent is Europe"
LIST_DRAFT = "1. France\n2. Kenya\n3. Spain"

_STATEMENT_PATTERN = re.compile(
    r"(?:[Tt]he ([a-z ]+?) of ([\w ]+?)|[Ii]ts ([a-z ]+?)) is (.+?)(?=, and |\.(?:[\s\"]|$)|$)", re.MULTILINE
)
_QUESTION_PATTERN = re.compile(r"What is the ([a-z ]+?) of ([\w ]+)\?")
_STAGE_BY_SYSTEM_PROMPT = {prompt.messages[0].content: name for name, prompt in DEFAULTS.items()}


def format_fact(attribute, subject, value):
    return f"The {attribute} of {subject} is {value}."


def parse_facts(text, subject=None):
    for attribute, explicit_subject, pronoun_attribute, value in _STATEMENT_PATTERN.findall(text):
        subject = explicit_subject or subject
        yield attribute or pronoun_attribute, subject, value


def get_texts(messages):
    """Return the text of each message: an object from `FunctionChatModel`, or a dict from the loopback server."""
    return [message["content"] if isinstance(message, dict) else str(message.text) for message in messages]


def get_stage(messages):
    """Return the name of the default prompt that `messages` starts with, or "baseline" if none matches."""
    return _STAGE_BY_SYSTEM_PROMPT.get(get_texts(messages)[0], "baseline")


def get_request(messages):
    """Return the text of the message that contains the call's input data, ignoring appended retry messages."""
    return get_texts(messages)[1 if get_texts(messages)[0] in _STAGE_BY_SYSTEM_PROMPT else -1]


def _get_field(text, name):
    return next(iter(re.findall(rf"(?m)^(?:\d+\. )?{name}: (.*)$", text)[::-1]), "")


def parse_segments(text):
    """Yield `(number, segment, subject)` for each numbered segment, where `subject` is the last preceding subject."""
    draft = text.rpartition("<draft>")[2]
    for match in re.finditer(r"(?s)<(\d+)>(.*?)</\1>", draft):
        yield match[1], match[2], _find_last_subject(draft[: match.start()])


def _find_last_subject(text):
    return next((subject for _, subject, _ in reversed(list(parse_facts(re.sub(r"</?\w+>", "", text))))), None)


def _parse_fact_table(text):
    return {fact[:2]: fact[2] for fact in parse_facts(text)}


def _parse_source_facts(text):
    return _parse_fact_table(" ".join(re.findall(r"(?s)<source n=.*?>\n(.*?)\n</source>", text)))


def _find_list_condition(text):
    return re.search(r"whose ([a-z ]+?) is ([\w ]+)", text)


def _extract_claimed_facts(segment, subject, text):
    """Return the facts that `segment` claims. A bare item name claims the list condition in `text`."""
    name_match, condition = re.fullmatch(r"\W*([A-Z]\w+)\W*(?::.*|\|.*)?", segment), _find_list_condition(text)
    stated_facts = list(parse_facts(segment, name_match[1] if name_match else subject))
    return (
        [(condition[1], name_match[1], condition[2]), *stated_facts]
        if name_match and condition and name_match[1] not in ("Enjoy", "Place")
        else stated_facts
    )


def _judge_segment(segment, claimed_facts, known_facts):
    """Return `(verdict, quotes, fix)` for `segment`, where `fix` is the corrected text, or "" if there is none."""
    reference_facts = [(*fact[:2], known_facts[fact[:2]]) for fact in claimed_facts if fact[:2] in known_facts]
    fix = segment
    for attribute, subject, value in claimed_facts:
        if (true_value := known_facts.get((attribute, subject))) is None:
            fix = re.sub(rf", and its {attribute} is {re.escape(value)}", "", fix)
        fix = fix.replace(f" is {value}", f" is {true_value}") if true_value else fix
    verdict = (
        "refuted"
        if set(reference_facts) - set(claimed_facts)
        else "supported"
        if reference_facts == claimed_facts
        else "partial"
    )
    quotes = [format_fact(*fact)[4:-1] for fact in reference_facts]
    return verdict if reference_facts else "unsupported", quotes, fix if reference_facts and fix != segment else ""


def _resolve_pronoun(segment, subject):
    return re.sub(r"^Its ([a-z ]+?) is", rf"The \1 of {subject} is", segment)


class Oracle:
    """A callable that maps messages to a reply. `draft` is a string or a function of the query."""

    def __init__(self, draft=None, facts=FACTS):
        self.draft, self.facts = draft, facts

    def __call__(self, messages):
        reply = getattr(self, f"reply_to_{get_stage(messages)}")(get_request(messages))
        return json.dumps(reply, ensure_ascii=False, separators=(",", ":")) if isinstance(reply, dict) else reply

    def build_model(self, **options):
        return FunctionChatModel(self, **options)

    def reply_to_baseline(self, query):
        if self.draft is None:
            return LIST_DRAFT if "List" in query else DRAFT
        return self.draft(query) if callable(self.draft) else self.draft

    def reply_to_search(self, text):
        draft = text.rpartition("<draft>")[2]
        questions = [format_question(*fact[:2]) for fact in parse_facts(draft) if fact[1]]
        return {"queries": questions or re.findall(r"<turn from=user>(.*?)</turn>", text)[-1:]}

    def reply_to_rewrite(self, text):
        """Return the sources' facts about the subjects of the draft."""
        subjects = {fact[1] for fact in parse_facts(text.rpartition("<draft>")[2])}
        facts = [format_fact(*key, value) for key, value in _parse_source_facts(text).items() if key[1] in subjects]
        return " ".join(facts) or "Sorry."

    def reply_to_quoted(self, text):
        reply, is_subject_removed = {"issues": []} if '"issues"' in text else {}, False
        if TASK_NO_VERDICTS in text:
            return reply
        for number, segment, subject in parse_segments(text):
            if not (claimed_facts := _extract_claimed_facts(segment, subject, text)) or segment.startswith("```"):
                reply[number] = "no_claim"
                continue
            verdict, quotes, fix = _judge_segment(segment, claimed_facts, _parse_source_facts(text))
            reply[number] = {verdict: quotes}
            if '"fix"' in text and (verdict != "supported" or is_subject_removed):
                reply[number]["fix"] = _resolve_pronoun(segment, subject) if verdict == "supported" else fix
            if '"ask"' in text and verdict in ("unsupported", "partial"):
                reply[number]["ask"] = [format_question(*fact[:2]) for fact in claimed_facts]
            is_subject_removed = verdict != "supported" and not fix
        return reply

    def reply_to_plan(self, text):
        plans = {number: self._plan_claims(segment, subject, text) for number, segment, subject in parse_segments(text)}
        return {
            number: [entry if "claim" in entry else entry["question"] for entry in plan]
            for number, plan in plans.items()
        }

    def _plan_claims(self, segment, subject, text):
        claimed_facts = [] if segment.startswith("```") else _extract_claimed_facts(segment, subject, text)
        is_whole_segment = len(claimed_facts) == 1 and claimed_facts[0][2] in segment
        return [
            {**({} if is_whole_segment else {"claim": format_fact(*fact)}), "question": format_question(*fact[:2])}
            for fact in claimed_facts
        ]

    def reply_to_list(self, text):
        if not (condition := _find_list_condition(text)):
            return {"claim": None}
        count = int(match[1]) if (match := re.search(r"List (\d+)", text)) else "all" if "List all" in text else None
        return {
            "claim": format_fact(condition[1], "X", condition[2]),
            "question": format_question(condition[1], "X"),
            "count": count,
        }

    def reply_to_joint(self, text):
        known_facts = self.facts | _parse_source_facts(text)
        return {
            number: [
                entry | {"answer": _answer_questions(entry["question"], known_facts)}
                for entry in self._plan_claims(segment, subject, text)
            ]
            for number, segment, subject in parse_segments(text)
        }

    def reply_to_verify(self, text):
        return _answer_questions(text, self.facts | _parse_source_facts(text))

    def reply_to_verify_from_evidence(self, text):
        answer = _answer_questions(text, _parse_source_facts(text))
        return answer if answer == "unknown" else f"{answer}\nQuote: {' '.join(answer.split()[-8:])}"

    def reply_to_verify_together(self, text):
        known_facts = self.facts | _parse_source_facts(text)
        return {
            number: _answer_questions(question, known_facts)
            for number, question in re.findall(r"(?m)^(\d+)\. (What.*)", text)
        }

    def reply_to_judge(self, text):
        claim, has_sources = _get_field(text, "Claim"), "<source" in text
        claimed_facts = _extract_claimed_facts(
            claim,
            _find_last_subject(_get_field(text, "The sentence before it"))
            or _find_last_subject(_get_field(text, "Finding")),
            text,
        )
        if not claimed_facts and "no_claim" in text:
            return "no_claim"
        verdict, quotes, fix = _judge_segment(
            claim, claimed_facts, _parse_source_facts(text) if has_sources else _parse_finding_facts(text)
        )
        entry = {verdict: quotes if has_sources else []} | ({"fix": fix} if fix and '"fix"' in text else {})
        return verdict if entry == {verdict: []} else entry

    def reply_to_review(self, text):
        reply, sources = {}, _parse_source_facts(text)
        for number, claim, finding in re.findall(r"(?m)^(\d+)\. Claim: (.*)\nFinding: (.*)", text):
            known_facts = sources if "<source" in text or "no sources" in text else _parse_fact_table(finding)
            verdict, quotes, _ = _judge_segment(
                claim, _extract_claimed_facts(claim, _find_last_subject(finding), text), known_facts
            )
            reply[number] = {verdict: quotes if sources else []}
        return reply

    def reply_to_correct(self, text):
        reply, known_facts = {}, _parse_finding_facts(text.rpartition("</draft>")[2]) | _parse_source_facts(text)
        for number, segment, subject in parse_segments(text):
            note = _get_field(text, number)
            if note and not note.startswith("The list"):
                reply[number] = _judge_segment(segment, _extract_claimed_facts(segment, subject, text), known_facts)[2]
            elif f"</was> <{number}>Its" in text or reply.get(str(int(number) - 1)) == "":
                reply[number] = _resolve_pronoun(segment, subject)
        return reply

    def reply_to_refill(self, text):
        attribute, value = _find_list_condition(_get_field(text, "Request")).groups()
        known_facts = _parse_source_facts(text) if "<source" in text else self.facts
        current_answer = text.rpartition("Answer so far:")[2]
        items = [
            key[1]
            for key in known_facts
            if key[0] == attribute and known_facts[key] == value and key[1] not in current_answer
        ]
        max_items = int(limit_match[1]) if (limit_match := re.search(r"Name up to (\d+)", text)) else 5
        return {"items": items[:max_items]}


def format_question(attribute, subject):
    return f"What is the {attribute} of {subject}?"


def _answer_questions(text, known_facts):
    return (
        " ".join(format_fact(*key, known_facts[key]) for key in _QUESTION_PATTERN.findall(text) if key in known_facts)
        or "unknown"
    )


def _parse_finding_facts(text):
    findings = " ".join(re.findall(r"Finding: (.*)", text))
    return _parse_fact_table(findings.partition("Quoted:")[0])
