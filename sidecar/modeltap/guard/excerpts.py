"""Truncate a conversation to the size limits of a model's input."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from modeltap.config.guard import Policy
from modeltap.records import Answer
from modeltap.records.guard import Conversation, Turn

# The correction model's context limits are `WRITER_SCALE` times the judge's.
MAX_TASK_CHARS, MAX_TURN_CHARS, MAX_HISTORY_CHARS, MAX_GROUND_TRUTH_CHARS, MAX_ANSWER_CHARS = (
    8_000,
    4_000,
    16_000,
    16_000,
    32_000,
)
WRITER_SCALE = 4
PASSAGE_CHARS = 800
MAX_SEARCHED_CHARS = 4_000_000  # of ground truth, newest first
MAX_TOOL_CALLS = 32  # per turn
OMISSION_MARKER = "[…]"


def truncate_middle(text: str, limit: int) -> str:
    """
    >>> truncate_middle("a long, long story", 12)
    'a long[…] story'
    """
    return (
        text if len(text) <= limit else text[: limit // 2] + OMISSION_MARKER + text[-(limit // 2) :]
    )


def count_chars(message: Turn | Answer) -> int:
    return len(message.text) + sum(
        len(call.name) + len(call.arguments) for call in message.tool_calls
    )


def is_within_limits(answer: Answer) -> bool:
    return count_chars(answer) <= MAX_ANSWER_CHARS and len(answer.tool_calls) <= MAX_TOOL_CALLS


def build_excerpt(message: Turn | Answer, limit: int) -> dict[str, Any]:
    calls = message.tool_calls[:MAX_TOOL_CALLS]
    field_limit = limit if count_chars(message) <= limit else limit // (len(calls) + 1)
    call_excerpts = [
        {
            "name": truncate_middle(c.name, 200),
            "arguments": truncate_middle(c.arguments, field_limit),
        }
        for c in calls
    ]
    return {"text": truncate_middle(message.text, field_limit)} | (
        {"tool_calls": call_excerpts} if calls else {}
    )


def select_turns(conversation: Conversation, scale: int = 1) -> list[Any]:
    """Select the first turn, which states the user's goal, and the latest turns that fit."""
    turns, limit = conversation.turns, MAX_TURN_CHARS * scale
    start, remaining_chars = (
        len(turns),
        MAX_HISTORY_CHARS * scale - (min(count_chars(turns[0]), limit) if turns else 0),
    )
    while (
        start > 1
        and (remaining_chars := remaining_chars - min(count_chars(turns[start - 1]), limit) - 30)
        >= 0
    ):
        start -= 1
    excerpts = [
        {"role": t.role, **build_excerpt(t, limit)} for t in (*turns[:1], *turns[max(start, 1) :])
    ]
    return [excerpts[0], OMISSION_MARKER, *excerpts[1:]] if start > 1 else excerpts


def collect_sources(policy: Policy, conversation: Conversation) -> list[str]:
    results = [turn.text for turn in conversation.turns if turn.role == "tool"]
    sources = (*policy.ground_truth, *conversation.documents[::-1], *results[::-1])
    return [text for text in sources if text.strip()]


def select_passages(texts: Sequence[str], query: str, limit: int) -> list[str]:
    """Return `texts` if they fit in `limit`, else the passages most relevant to `query` by IDF."""
    if sum(map(len, texts)) <= limit:
        return list(texts)
    passages, remaining_chars = [], MAX_SEARCHED_CHARS
    for text in texts:
        # Passages overlap, so that a sentence split by one is intact in the next.
        starts = range(0, min(len(text), remaining_chars), PASSAGE_CHARS * 3 // 4)
        passages += [text[start : start + PASSAGE_CHARS] for start in starts]
        remaining_chars -= len(text)
    query_words = _extract_words(query)
    shared_words = [_extract_words(passage) & query_words for passage in passages]
    counts = Counter(word for words in shared_words for word in words)
    scores = [
        sum(math.log(len(passages) / counts[word]) for word in words) for words in shared_words
    ]
    selected_indices = []
    for index in sorted(range(len(passages)), key=lambda index: -scores[index]):
        if (limit := limit - len(passages[index])) < 0:
            break
        selected_indices.append(index)
    return [*(passages[index] for index in sorted(selected_indices)), OMISSION_MARKER]


def _extract_words(text: str) -> set[str]:
    """Chinese and Japanese have no spaces, so each of their characters counts as a word."""
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))
