"""What an engineer can do about an incident: the commands, and the checks of its runbook."""

import shlex
from collections.abc import Iterable

from modeltap.extensions.admin.page.view import PageView
from modeltap.records import Finding, Kind

# Kind -> the section of docs/runbooks.md, and what to check first.
RUNBOOKS: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "model_id": (
        "ModeltapModelIdChanged",
        (
            "In the stream’s history, see whether the new ID answers all calls or a share.",
            "Look for the new ID in the provider’s changelog.",
            "Ask whether your gateway was rerouted: without its headers, that looks the same.",
        ),
    ),
    "shape": (
        "ModeltapShapeShifted",
        (
            "Open the example traces, and judge whether the new answers harm your users.",
            "In the stream’s history, see whether a deploy, a host or a fingerprint coincides.",
            "See whether other services that use this model have changed too.",
        ),
    ),
    "defect": (
        "ModeltapShapeShifted",
        (
            "Open the example traces, and confirm that the answers are corrupted.",
            "In the stream’s history, see whether one host or fingerprint coincides, and avoid it.",
            "Check the provider’s status page, and report the traces to its support.",
        ),
    ),
    "probe": (
        "ModeltapShapeShifted",
        (
            "Run a canary, to see whether the change affects your own cases.",
            "If you host the model, see whether its weights, template or server were replaced.",
        ),
    ),
    "tokens": (
        "ModeltapTokenUsageChanged",
        (
            "In the stream’s history, see what the change does to the tokens per call.",
            "Look for a new tokenizer or default reasoning effort in the provider’s changelog.",
        ),
    ),
}


def list_runbooks(findings: Iterable[Finding]) -> list[tuple[str, tuple[str, ...]]]:
    kinds = dict.fromkeys(finding.kind for finding in findings if finding.pages)
    return [RUNBOOKS.get(kind, RUNBOOKS["shape"]) for kind in kinds]


def find_previous_snapshot(findings: Iterable[Finding]) -> str:
    """Return the most common model ID from before a change of ID, or "" if there is none."""
    for finding in sorted(findings, key=lambda finding: finding.change.began):
        for delta in finding.change.moved:
            snapshot = str(delta.before).partition(", ")[0]
            is_alias = snapshot == finding.stream.model
            if delta.name == "response_model" and not (is_alias or finding.of_snapshot):
                return snapshot
    return ""


def format_command(view: PageView, *words: str, operands: Iterable[str] = ()) -> str:
    """Return a `modeltap` command for this server. `operands` are untrusted, so never options."""
    operands, url = [*operands], ["--url", view.base_url]
    if any(operand.startswith("-") for operand in operands):
        return shlex.join(["modeltap", *words, *url, "--", *operands])
    return shlex.join(["modeltap", *words, *operands, *url])


def format_investigate_command(snapshot: str) -> str:
    options = [f"--snapshot={snapshot}"] if snapshot else []
    return shlex.join(["modeltap", "canary", "investigate", *options])
