"""The latest flagged and blocked answers, for human review."""

import secrets
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.resources import files
from typing import Any

from aiohttp import web
from msgspec import DecodeError, Struct, json, structs

from modeltap.extensions.guard.metrics import UNCHECKED_REASONS
from modeltap.extensions.guard.report import GuardReport, format_score
from modeltap.extensions.guard.store import GuardStore
from modeltap.pipeline.admin_section import AdminSection, PageRequest
from modeltap.records import Answer
from modeltap.records.guard import Conversation
from modeltap.util.text import format_timestamp

MAX_REVIEWS = 200
MAX_PASSAGE_CHARS = 4000  # of a question, an answer or a reason
TEXT_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Review(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    route: str
    mode: str
    model: str
    response_id: str
    trace_id: str
    turn: int  # the number of user messages
    action: str
    confidence: float | None
    checks: dict[str, float | str]  # each check's score, or its status if it has none
    answer: str  # a `Delivered` value
    layer: int | None
    has_text: bool

    @property
    def search_text(self) -> str:
        """The text that the status page's filter matches."""
        return f"{self.route} {self.model} {self.action} {self.response_id} {self.trace_id}".lower()


class ReviewLog:
    def __init__(self, modes: Mapping[str, str], store: GuardStore) -> None:
        self._modes, self._store = modes, store
        self._entries: deque[tuple[Review, str]] = deque(maxlen=MAX_REVIEWS)
        for stored, text in store.load_reviews():
            with suppress(DecodeError):
                review = json.decode(stored, type=Review)
                self._entries.append((structs.replace(review, has_text=bool(text)), text))

    def add_review(
        self, report: GuardReport, conversation: Conversation, answer: Answer, *, with_text: bool
    ) -> None:
        verdict = report.verdict
        review = Review(
            id=secrets.token_hex(8),
            time=report.time,
            route=report.route,
            mode=report.mode,
            model=report.model,
            response_id=report.response_id,
            trace_id=report.traceparent[3:35],
            turn=sum(turn.role == "user" for turn in conversation.turns),
            action=verdict.action,
            confidence=verdict.confidence,
            checks={c.name: c.status if c.score is None else c.score for c in verdict.checks},
            answer=report.delivered,
            layer=report.layer,
            has_text=with_text,
        )
        text = _format_review_text(report, conversation, answer) if with_text else ""
        self._entries.appendleft((review, text))
        self._store.add_review(json.encode(review), text, max_count=MAX_REVIEWS)

    def build_routes(self) -> list[web.RouteDef]:
        """The text endpoint is a POST, so that it requires the authorisation of a state change."""
        return [
            web.get("/api/guard/reviews", self._handle_list),
            web.post("/api/guard/reviews/{id}/text", self._handle_text),
        ]

    def build_admin_section(
        self, collect_counts: Callable[[], Mapping[str, Counter[str]]]
    ) -> AdminSection:
        def build_context(view: PageRequest) -> dict[str, Any]:
            terms = view.search.lower().split()
            matches = [
                r for r in self._get_reviews() if all(term in r.search_text for term in terms)
            ]
            return {
                "modes": self._modes,
                "route_counts": collect_counts(),
                "reviews": matches,
                "reasons": UNCHECKED_REASONS,
            }

        return AdminSection(files(__package__) / "guard.html", build_context)

    def _get_reviews(self) -> list[Review]:
        return [review for review, _ in self._entries.copy()]

    async def _handle_list(self, request: web.Request) -> web.Response:
        documents = [
            structs.asdict(r) | {"time": format_timestamp(r.time)} for r in self._get_reviews()
        ]
        return web.json_response(documents)

    async def _handle_text(self, request: web.Request) -> web.Response:
        for review, text in self._entries.copy():
            if text and review.id == request.match_info["id"]:
                return web.Response(text=text, headers=TEXT_HEADERS)
        return web.json_response({"error": "no text is stored for this review ID"}, status=404)


def _format_review_text(report: GuardReport, conversation: Conversation, answer: Answer) -> str:
    questions = (turn.text for turn in reversed(conversation.turns) if turn.role == "user")
    calls = (f"{call.name}({call.arguments})" for call in answer.tool_calls)
    passages = {"User": next(questions, ""), "Answer": "\n".join([answer.text, *calls]).strip()}
    for check in report.verdict.checks:
        if check.status != "skipped":
            passages[f"{check.name}, {format_score(check.score) or check.status}"] = check.reason
    if report.outcome and report.outcome.corrected and report.outcome.answer:
        passages["Correction"] = report.outcome.answer.text
    sections = (f"{name}:\n{_truncate_passage(text)}" for name, text in passages.items() if text)
    return "\n\n".join(sections).encode(errors="replace").decode()


def _truncate_passage(text: str) -> str:
    return text[:MAX_PASSAGE_CHARS] + ("…" if len(text) > MAX_PASSAGE_CHARS else "")
