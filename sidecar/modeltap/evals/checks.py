"""A case's deterministic checks."""

import re
from unicodedata import normalize

from modeltap.evals.records import Case
from modeltap.features.phrases import fold_text
from modeltap.records import Answer, Shape
from modeltap.util.json_schema import find_violation, truncate_quote


def run_checks(case: Case, answer: Answer, shape: Shape) -> list[str]:
    """Return a short message for each check of `case` that `answer` fails.

    If `tool_called` is set, the other checks apply to that call's arguments.
    """
    checks, text, failures = case.checks, answer.text, []
    if checks.refusal is not None and shape.refusal != checks.refusal:
        failures.append("refused" if shape.refusal else "did not refuse")
    if checks.tool_called:
        calls = [call for call in answer.tool_calls if call.name == checks.tool_called]
        if not calls:
            return [*failures, f"did not call {checks.tool_called}"]
        text = calls[0].arguments
    if checks.schema is not None and (violation_message := find_violation(text, checks.schema)):
        failures.append(violation_message)
    if checks.contains:
        normalized = _normalize_text(text)
        failures += [
            f"lacks {truncate_quote(part)!r}"
            for part in checks.contains
            if _normalize_text(part) not in normalized
        ]
    if checks.pattern and not re.search(
        _normalize_unicode(checks.pattern), _normalize_unicode(text).strip()
    ):
        failures.append(f"does not match {truncate_quote(checks.pattern)}")
    return failures


def _normalize_text(text: str) -> str:
    return " ".join(fold_text(_normalize_unicode(text)).split())


def _normalize_unicode(text: str) -> str:
    return normalize("NFC", text)
