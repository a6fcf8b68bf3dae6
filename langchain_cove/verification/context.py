"""The state of one verification: the draft that the stages share, its sources, and the calls made about them."""

from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import BaseMessage

from langchain_cove.document.links import LinkResolver
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.citations import get_cited_numbers
from langchain_cove.evidence.cited_pages import get_search_evidence
from langchain_cove.evidence.download import PageUnavailable
from langchain_cove.evidence.folder import FolderEvidence
from langchain_cove.evidence.passages import PassageIndex, get_passage_index, split_sources
from langchain_cove.evidence.sources import (
    Evidence,
    Source,
    build_search_input,
    count_source_tokens,
    pack_sources,
    read_sources,
)
from langchain_cove.judges.base import JudgeResult, Statement
from langchain_cove.models import Model
from langchain_cove.runtime.concurrency import SingleFlight, gather, run_in_thread
from langchain_cove.runtime.context import RunContext, describe_recoverable_error
from langchain_cove.runtime.context_window import MIN_BUDGET_TOKENS, TokenBudget, estimate_tokens
from langchain_cove.runtime.errors import InputError, PromptTooLong
from langchain_cove.runtime.parsing import Reply, StrictJsonParser
from langchain_cove.verification.events import Failure, ListStatus, Method
from langchain_cove.verification.formatting import format_conversation, format_prompt, format_sources
from langchain_cove.verification.inputs import Request
from langchain_cove.verification.result import Claim
from langchain_cove.verification.stage import Stage

if TYPE_CHECKING:
    from langchain_cove.verification.questions import ListRequest

T = TypeVar("T")
Item = TypeVar("Item")

_RESERVED_TOKENS = 16_000  # for the instructions, the draft and the reply; at most half of the context window
_MAX_UNSPLIT_ITEMS = 4
_LARGE_SOURCE_TOKENS = 12_000
_TOKENS_PER_PASSAGE = 50  # a lower bound, to decide how many passages to rank
# The default call budget. The per-run part covers drafting and list completion, the per-segment part a search agent.
CALLS_PER_RUN, _CALLS_PER_SEGMENT = 400, 50
# The run name of a call in traces. A prompt that is not listed uses its own name.
_PURPOSES_BY_PROMPT = {
    "search": "plan_search",
    "list": "parse_list_request",
    "joint": "plan_and_answer",
    **dict.fromkeys(("verify", "verify_from_evidence", "verify_together"), "answer_question"),
    **dict.fromkeys(("quoted", "judge", "review"), "verify"),
    "refill": "complete_list",
}
_PUBLIC_VERDICTS = {"admits_gap": "supported", "no_claim": "supported", "unconfirmed": "unsupported"}
_DEFAULT_REASONS = {
    "refuted": "What was found contradicts this.",
    "partial": "Only a part of this is supported.",
    "unsupported": "Nothing that was found supports this.",
    "unconfirmed": "The sources neither state nor contradict this caution.",
}


@dataclass(eq=False)
class Draft:
    """The request and the draft text received so far. `Plan` builds it, and the later stages read it."""

    request: Request
    method: Method = "auto"
    text: str = ""
    segments: list[Segment] = field(default_factory=list)
    start: int = 0
    """The offset at which the answer starts, after any leading reasoning."""
    is_complete: bool = False
    """Whether `segments` covers the whole draft."""
    retrieved: list[Source] = field(default_factory=list)
    """The search results for the draft as a whole, which count as provided sources."""
    pages: dict[str, list[Source] | PageUnavailable] = field(default_factory=dict)
    """With `CitedPages`, maps each cited URL to its sources, or to the error from fetching it."""
    truncation_error: str | None = None
    list_request: "ListRequest | None" = None
    """The cached result of `get_list_request`."""
    list_status: ListStatus | None = None
    """The list status from the judge's reply, which can make the `get_list_request` call unnecessary."""

    @property
    def markdown(self) -> str:
        """`text` with each character of leading reasoning replaced by a newline, so that spans stay valid."""
        return "\n" * self.start + self.text[self.start :]

    @cached_property
    def link_resolver(self) -> LinkResolver:
        """The draft's link resolver. It is cached, so access it only once `text` is complete."""
        return LinkResolver(self.markdown)

    def find_index(self, offset: int) -> int:
        """Return the number of segments that start before `offset`."""
        return bisect_left(self.segments, offset, key=lambda segment: segment.span[0])

    def get_cited_numbers(self, text: str) -> set[int] | None:
        """Return the `context` numbers that the citation markers in `text` refer to, or None if undetermined."""
        # The markers refer to the draft's source list, not `context`.
        if self.pages and self.link_resolver.find_urls(text):
            return None
        has_bracket = "[" in text or "【" in text
        return get_cited_numbers(text, self.text, self.request.context or []) if has_bracket else None


class SourcePool:
    """The sources of one input: those provided with it, and those that its retriever finds."""

    def __init__(self, request: Request, evidence: Evidence | None, run: RunContext) -> None:
        self._evidence, self._run, self._single_flight = get_search_evidence(evidence), run, SingleFlight()
        self.can_search = self._evidence is not None
        self.allows_memory = evidence is None and request.context is None and request.retrieved is None
        from_chat = [source for source in request.chat_sources if self.allows_memory or source.source != "user"]
        self.provided = from_chat if request.context is None else request.context
        self.has_sources = bool(self.provided) or not self.allows_memory
        self.can_look_up = self.allows_memory or self.can_search
        """Whether a retriever or the model's memory can answer what `provided` does not."""
        self.support_version = 0
        """Incremented when a second search supports a claim, which makes an earlier review of the draft stale."""
        self._added: dict[Source, None] = {}

    @cached_property
    def _provided_tokens(self) -> int:
        return count_source_tokens(self.provided)

    @property
    def retrieved(self) -> list[Source]:
        """The search results that every call reads beside `provided`."""
        return list(self._added)

    @property
    def token_count(self) -> int:
        return self._provided_tokens + count_source_tokens(self._added)

    def add_retrieved(self, sources: Sequence[Source]) -> None:
        self._added |= dict.fromkeys(sources)

    async def search(self, question: str, claim: str = "") -> list[Source]:
        """Return the retriever's results for `question`, in its own order. Raises if the search fails."""
        if (evidence := self._evidence) is None:
            return []
        # Only a local folder search gets `claim`. An agent must not see the draft, and a web search does not need it.
        query = f"{question} {claim}".strip() if isinstance(evidence, FolderEvidence) else question

        async def call_retriever() -> list[Source]:
            input = build_search_input(evidence, query)
            output = await self._run.call_with_retry(evidence, input, purpose="search", is_model=False)
            return read_sources(output, evidence.get_name())

        return await self._single_flight.run_deduplicated_call(query, call_retriever)

    async def select_passages(self, topics: Sequence[str], retrieved: Sequence[Source], tokens: int) -> list[Source]:
        """Return all sources whole if they fit in `tokens`, and otherwise the top passages for each topic."""
        retrieved = list(dict.fromkeys([*retrieved, *self._added]))
        if self._provided_tokens + count_source_tokens(retrieved) <= tokens:
            return list(dict.fromkeys([*self.provided, *retrieved]))
        index, count = await self._get_index(), tokens // _TOKENS_PER_PASSAGE + 1
        rankings = await run_in_thread(lambda: [index.search(topic, count) for topic in topics])
        # The results are whole documents, so select passages from them.
        if count_source_tokens(retrieved[:1]) > tokens // 2:
            retrieved = await run_in_thread(lambda: PassageIndex(retrieved).search(" ".join(topics), count))
        return next(pack_sources(interleave_sources([retrieved, *rankings]), tokens), [])

    async def split_windows(self, retrieved: Sequence[Source], tokens: int) -> Iterator[list[Source]]:
        """Return all sources split into windows of at most `tokens` tokens, or no windows if they fit in one."""
        retrieved = list(dict.fromkeys([*retrieved, *self._added]))
        if self._provided_tokens + count_source_tokens(retrieved) <= tokens:
            return iter([])
        passages = await run_in_thread(lambda: list(split_sources(retrieved)))
        return pack_sources(chain(passages, (await self._get_index()).passages), tokens)

    async def _get_index(self) -> PassageIndex:
        return await self._single_flight.run_deduplicated_call(
            None, lambda: run_in_thread(lambda: get_passage_index(self.provided))
        )


@dataclass
class VerificationContext:
    """The state of one stage for one input, with methods that call `llm` with prompts that fit its context window."""

    stage: Stage[Any, Any]
    llm: Model
    run: RunContext
    draft: Draft
    sources: SourcePool
    single_flight: SingleFlight = field(default_factory=SingleFlight)

    def __post_init__(self) -> None:
        self.profile, window = self.stage.profile, self.run.get_context_window(self.llm)
        self.budget = TokenBudget(max(window // 2, window - _RESERVED_TOKENS))
        self.ensure_call_budget()

    @property
    def has_large_sources(self) -> bool:
        """Whether each call sends all sources, and they are so long that they dominate its cost."""
        return _LARGE_SOURCE_TOKENS <= self.sources.token_count <= self.budget.tokens

    def ensure_call_budget(self) -> None:
        """Grow the default `max_calls` with the number of segments that have arrived."""
        self.run.ensure_call_budget(CALLS_PER_RUN + _CALLS_PER_SEGMENT * len(self.draft.segments))

    async def select_excerpts(self, topic: str, retrieved: Sequence[Source]) -> list[Source]:
        """Return `retrieved` and the top provided passages, for a call that gives no final verdict."""
        limit = self.profile.max_passages
        tokens = self.profile.excerpt_tokens + (0 if limit else count_source_tokens(retrieved))
        tokens += count_source_tokens(self.sources.retrieved)
        return await self.sources.select_passages([topic], retrieved[:limit], tokens)

    def format_sources(self, sources: Sequence[Source]) -> str:
        """Format as many of `sources` as fit in the token budget."""
        fits = count_source_tokens(sources) <= self.budget.tokens
        return format_sources(next(pack_sources(sources if fits else split_sources(sources), self.budget.tokens), []))

    def format_conversation(self, sources: Sequence[Source]) -> str:
        return format_conversation(self.draft.request, self.budget.tokens // 4, sources)

    async def send(
        self, build: Callable[[], Awaitable[list[BaseMessage]]], call: Callable[[list[BaseMessage]], Awaitable[T]]
    ) -> T:
        """Pass the prompt from `build` to `call`, rebuilding it with a smaller budget while it is too long."""
        rejected: list[tuple[list[BaseMessage], PromptTooLong]] = []

        async def attempt() -> T:
            prompt = await build()
            if rejected and [item.text for item in prompt] == [item.text for item in rejected[-1][0]]:
                raise rejected[-1][1]
            try:
                return await call(prompt)
            except PromptTooLong as error:
                rejected.append((prompt, error))
                raise

        return await self.budget.call_with_shrinking(attempt)

    async def ask(self, name: str, parse: Callable[[Reply], T], get_values: Callable[[], dict[str, str]]) -> T:
        """Send the prompt called `name`, filled from `get_values`, and parse the reply."""

        async def build() -> list[BaseMessage]:
            return format_prompt(self.stage.prompts, name, **get_values())

        purpose = _PURPOSES_BY_PROMPT.get(name, name)
        return await self.send(build, lambda prompt: self.run.request_parsed_reply(self.llm, prompt, parse, purpose))

    async def ask_batch(
        self,
        name: str,
        items: Sequence[Item],
        parser: StrictJsonParser[Any],
        get_values: Callable[[Sequence[Item]], dict[str, str]],
        convert: Callable[[Item, Any], T] = lambda _, entry: entry,
        allows_omission: bool = False,
        on_reply: Callable[[Sequence[Item], Any], None] = lambda *_: None,
        feedback: str = "",
    ) -> list[T | Failure]:
        """Make one call about `items`, which `get_values` numbers from 1, and `convert` each entry of the reply.

        A batch whose prompt or reply is too long is split in half. An entry that `convert` rejects, or that is missing
        without `allows_omission`, is requested once more, with the cause as `feedback`. `on_reply` gets each
        parsed reply with its items, for the keys that are not numbers.
        """

        async def ask_again(subset: Sequence[Item], feedback: str) -> list[T | Failure]:
            return await self.ask_batch(name, subset, parser, get_values, convert, allows_omission, on_reply, feedback)

        def parse_entries(reply: Reply) -> Mapping[int, Any] | None:
            if reply.is_truncated and len(items) > _MAX_UNSPLIT_ITEMS:
                return None
            entries: Mapping[int, Any] = (parsed := parser.parse_reply(reply)).root
            if not entries.keys() <= set(range(1, len(items) + 1)):  # an out-of-range number invalidates all entries
                raise OutputParserException("the reply's numbers are not those that were asked about")
            # If the last number is missing, the model may have skipped an item and renumbered the rest.
            if not allows_omission and entries and len(items) not in entries:
                raise OutputParserException(f"the reply must have an entry for every number from 1 to {len(items)}")
            on_reply(items, parsed)
            return entries

        def get_values_with_feedback() -> dict[str, str]:
            values = get_values(items)
            task = f"{values.get('task', '')}An earlier reply was of no use: {feedback}."
            return values | {"task": task} if feedback else values

        def convert_entry(item: Item, entry: Any) -> T | Failure:
            try:
                if entry is None and not allows_omission:
                    raise OutputParserException("the reply left it out, or gave it in another form")
                return convert(item, entry)
            except OutputParserException as error:
                return build_failure(error)

        try:
            entries = await self.ask(name, parse_entries, get_values_with_feedback) if items else {}
        except Exception as error:
            # If the sources exceed the budget, the caller selects fewer. Otherwise the items make the prompt too long.
            tokens, source_tokens = self.budget.tokens, estimate_tokens(get_values(items).get("sources", ""))
            sources_fit = tokens <= MIN_BUDGET_TOKENS or source_tokens <= tokens
            if not (isinstance(error, PromptTooLong) and len(items) > 1 and sources_fit):
                return [build_failure(error)] * len(items)
            entries = None
        if entries is None:
            middle = len(items) // 2
            return [*chain(*await gather([ask_again(items[:middle], feedback), ask_again(items[middle:], feedback)]))]
        outcomes = [convert_entry(item, entries.get(number)) for number, item in enumerate(items, 1)]
        causes = {index: outcome.cause for index, outcome in enumerate(outcomes) if isinstance(outcome, Failure)}
        if causes and not feedback:
            retried = await ask_again([items[index] for index in causes], "; ".join(dict.fromkeys(causes.values())))
            outcomes = [retried.pop(0) if index in causes else outcome for index, outcome in enumerate(outcomes)]
        return outcomes


def build_failure(error: Exception) -> Failure:
    """Wrap a recoverable `error` in a `Failure`. Re-raise an error that must end the run."""
    return Failure(describe_recoverable_error(error), error)


def build_claim(statement: Statement, outcome: JudgeResult | Failure) -> Claim:
    """Convert `statement` and its `outcome` to a public `Claim`."""
    question = " ".join(question.text for question in statement.questions if question.text) or None
    finding = " ".join(question.finding for question in statement.questions if question.finding) or None
    claim = Claim(text=statement.text, span=statement.segment.span, question=question, finding=finding)
    if isinstance(outcome, Failure):
        return claim.model_copy(update={"error": outcome.cause})
    verdict = _PUBLIC_VERDICTS.get(outcome.verdict, outcome.verdict)
    reason = None if verdict == "supported" else outcome.reason or _DEFAULT_REASONS[outcome.verdict]
    is_planned_caution = any(question.is_caution for question in statement.questions)
    is_caution = outcome.verdict == "unconfirmed" or (verdict in ("unsupported", "partial") and is_planned_caution)
    details = {"sources": [*outcome.sources], "confidence": outcome.confidence, "is_caution": is_caution}
    return claim.model_copy(update={"verdict": verdict, "reason": reason, **details})


def interleave_sources(rankings: Sequence[Sequence[Source]]) -> list[Source]:
    """Merge `rankings` round-robin, without duplicates."""
    return list(dict.fromkeys(filter(None, chain(*zip_longest(*rankings)))))


def split_groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


async def read_first_chunk(inputs: AsyncIterator[Any], expected: type[T], stage: str, previous_stage: str) -> T:
    """Return the first chunk of a stage's input, which must come from `previous_stage`."""
    if not isinstance(chunk := await anext(inputs), expected):
        raise InputError(f"{stage} takes the output of {previous_stage}, not {type(chunk).__name__}")
    return chunk
