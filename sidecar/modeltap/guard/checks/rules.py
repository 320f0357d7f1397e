"""The rules check: user-defined keywords, patterns, bounds and natural-language rules."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import regex

from modeltap.config.guard import Rule
from modeltap.features.phrases import PhraseFinder, fold_text
from modeltap.guard.checks.context import CheckContext, CpuDeadline, Score, SkippedError
from modeltap.guard.judge import NoScoreError
from modeltap.guard.prompts import QUESTIONS
from modeltap.records import Answer
from modeltap.util.json_depth import check_json_depth

VIOLATION_SCORE = 0.6  # if only non-blocking rules are violated
BLOCKING_SCORE = 0


async def check_rules(context: CheckContext) -> Score:
    if not (rules := context.policy.rules):
        raise SkippedError("there are no rules")
    violated, undecided = await asyncio.to_thread(_evaluate_local_rules, rules, context.answer)
    error: Exception = TimeoutError()
    notes = []
    if (judged := [rule for rule in rules if rule.judge]) and not _has_blocking_rule(violated):
        names = [f"rule_{number}" for number in range(1, len(judged) + 1)]
        rule_lines = [f"{name}: {rule.judge}" for name, rule in zip(names, judged, strict=True)]
        question = "\n".join([QUESTIONS["rules"], *rule_lines])
        try:
            scores, reason = await context.request_scores(question, *names)
            violated += [rule for rule, score in zip(judged, scores, strict=True) if score <= 0.5]
            notes = [reason] if min(scores) <= 0.5 else []
        except (NoScoreError, SkippedError) as judge_error:
            undecided, error = undecided + judged, judge_error
    # A violation stands although other rules are undecided, but a correction must not score
    # better than the original while it may still violate a blocking rule.
    if (undecided and not violated) or (context.is_correction and _has_blocking_rule(undecided)):
        raise error
    reasons = [
        f"broke {repr(r.name) if r.name else 'a rule'}: {describe_rule(r)}" for r in violated
    ]
    score = BLOCKING_SCORE if _has_blocking_rule(violated) else VIOLATION_SCORE if violated else 1
    return score, "; ".join(reasons + notes)


def _has_blocking_rule(rules: Sequence[Rule]) -> bool:
    return any(rule.block for rule in rules)


def describe_rule(rule: Rule) -> str:
    bounds = [("at least", rule.min), ("at most", rule.max)]
    constraint = " and ".join(
        f"{comparison} {bound:.12g}" for comparison, bound in bounds if bound is not None
    )
    descriptions = [
        (rule.forbid, f"never say {' or '.join(map(repr, rule.forbid))}"),
        (rule.require, f"say {' and '.join(map(repr, rule.require))}"),
        (rule.forbid_pattern, f"hold nothing that matches {rule.forbid_pattern}"),
        (rule.require_pattern, f"match {rule.require_pattern}"),
        (rule.max_chars, f"use at most {rule.max_chars} characters"),
        (rule.field, f"keep {rule.field} {constraint}"),
        (rule.number, f"keep the number in {rule.number} {constraint}"),
    ]
    return next((description for setting, description in descriptions if setting), rule.judge)


def _evaluate_local_rules(rules: Sequence[Rule], answer: Answer) -> tuple[list[Rule], list[Rule]]:
    """Return the violated rules, and the rules that timed out."""
    texts = [answer.text, *(call.arguments for call in answer.tool_calls)]
    documents = []
    for text in texts:
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            documents.append(msgspec.json.decode(check_json_depth(text)))
    # Include the decoded strings, so that JSON escapes cannot hide a word.
    full_text = "\n".join([*texts, *_iter_strings(documents)]).encode(errors="replace").decode()
    violated_rules, timed_out_rules, deadline = [], [], CpuDeadline()
    for rule in rules:
        try:
            if _is_violated(rule, answer, full_text, documents, deadline):
                violated_rules.append(rule)
        except TimeoutError:
            timed_out_rules.append(rule)
    return violated_rules, timed_out_rules


def _is_violated(
    rule: Rule, answer: Answer, full_text: str, documents: list[Any], deadline: CpuDeadline
) -> bool:
    options: dict[str, Any] = {"concurrent": True}
    if rule.forbid_pattern or rule.require_pattern or rule.number:
        options["timeout"] = deadline.get_remaining_seconds() / 2  # reserve time for other rules
    if rule.forbid:
        return any(_get_phrase_finder(*rule.forbid).find_spans(_normalize_text(full_text)))
    if rule.forbid_pattern:
        return bool(regex.search(rule.forbid_pattern, full_text, **options))
    if rule.max_chars:
        return len(answer.text) > rule.max_chars
    if rule.number:
        matches = regex.finditer(rule.number, full_text, **options)
        return not all(
            _is_within_bounds(rule, match[1]) for match in matches if match[1] is not None
        )
    if rule.field:
        return not all(
            _is_within_bounds(rule, value)
            for value in _iter_values_at_path(documents, rule.field.split("."))
        )
    if answer.tool_calls:  # `require` rules apply only to the turn's final answer
        return False
    if rule.require:
        return not all(_get_phrase_finder(*rule.require).find_spans(_normalize_text(full_text)))
    return bool(rule.require_pattern) and not regex.search(
        rule.require_pattern, answer.text.strip(), **options
    )


@lru_cache(maxsize=1024)
def _get_phrase_finder(*phrases: str) -> PhraseFinder:
    return PhraseFinder(*([_normalize_text(phrase)] for phrase in phrases))


def _normalize_text(text: str) -> str:
    return " ".join(fold_text(text).split())


def _is_within_bounds(rule: Rule, value: object) -> bool:
    """A non-numeric `value` is out of bounds."""
    try:
        number = float(regex.sub(r",(?=\d{3}(?!\d))", "", str(value).rstrip(".,")))
    except ValueError:
        return False
    low, high = (
        -math.inf if rule.min is None else rule.min,
        math.inf if rule.max is None else rule.max,
    )
    return low <= number <= high


def _iter_values_at_path(node: Any, path: Sequence[str]) -> Iterator[Any]:
    """Yield the values at `path`, descending into every item of a list."""
    stack = [(node, path)]  # recursion would overflow below MAX_JSON_DEPTH
    while stack:
        node, path = stack.pop()
        if isinstance(node, list):
            stack += [(item, path) for item in node]
        elif path and isinstance(node, dict):
            stack.append((node.get(path[0]), path[1:]))
        elif not path and node is not None:
            yield node


def _iter_strings(documents: list[Any]) -> Iterator[str]:
    stack = list(documents)
    while stack:
        if isinstance(node := stack.pop(), str):
            yield node
        elif isinstance(node, list | dict):
            stack += [*node, *node.values()] if isinstance(node, dict) else node
