"""Load the bundled example conversations."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from modeltap.config import yaml_file
from modeltap.config.guard import Policy, Rule
from modeltap.records import Answer, ToolCall
from modeltap.records.guard import Action, Conversation, Turn

EXAMPLES_PATH = Path(__file__).with_name("conversations.yaml")


class Example(Struct, frozen=True, kw_only=True):
    id: str
    fault: str  # the check that is expected to fail, or ""
    policy: Policy
    conversation: Conversation
    answer: Answer


def load_examples() -> list[Example]:
    document = yaml_file.read_yaml(EXAMPLES_PATH)
    pairs = zip(load_billing_stages(), document["billing"], strict=True)
    return [
        *(_parse_example(document, **entry) for entry in document["conversations"]),
        *(example for (example, _), entry in pairs if entry.get("scored")),
    ]


def load_billing_stages() -> list[tuple[Example, Action]]:
    """Return the billing conversation at each of its 15 answers, with the expected action."""
    document, turns, stages = yaml_file.read_yaml(EXAMPLES_PATH), [], []
    for number, entry in enumerate(document["billing"], 1):
        turns += [{"user": entry["user"]}, {"assistant": entry["assistant"]}]
        fault = "" if entry["action"] == "pass" else "drift"
        example = _parse_example(
            document, id=f"billing-{number}", agent="billing", turns=turns, fault=fault
        )
        stages.append((example, entry["action"]))
    return stages


def _parse_example(document: Any, **entry: Any) -> Example:
    agent = document["agents"][entry["agent"]]
    *history, last = map(_parse_turn, entry["turns"])
    return Example(
        id=entry["id"],
        fault=entry.get("fault", ""),
        policy=Policy(
            ground_truth=tuple(agent.get("ground_truth", ())),
            rules=tuple(Rule(judge=rule) for rule in agent.get("rules", ())),
        ),
        conversation=Conversation(system=agent["system"], turns=tuple(history)),
        answer=Answer(text=last.text, tool_calls=list(last.tool_calls)),
    )


def _parse_turn(entry: Any) -> Turn:
    ((role, content),) = entry.items()
    if role == "call":
        return Turn(role="assistant", tool_calls=(ToolCall(**content),))
    return Turn(role=role, text=content)
