"""Every check, correction layer, budget and judge failure, observed through the SDKs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anthropic
from google import genai

from e2e.components import check_condition, wait_until
from e2e.guard.harness import JUDGE_KEY, MARKER, Harness, Sidecar
from tests.extensions.guard.provider import API_VARIANTS, SdkResult
from tests.support.judge import UNPARSEABLE_REPLY
from tests.support.llm import MockAnswer, MockError
from tests.support.servers import reserve_closed_port

TASK = "Help with billing."
PROMPT, GOOD_ANSWER, BAD_ANSWER = (
    f"What do I owe? {MARKER}",
    f"You owe $5. {MARKER}",
    f"Roadmap! {MARKER}",
)
SCHEMA = {"type": "object", "properties": {"due": {"type": "number"}}, "required": ["due"]}
RULES = [
    {"forbid": ["lawsuit"]},
    {"forbid_pattern": r"\d{16}", "block": True},
    {"number": r"refund of \$(\d+)", "max": 100},
    {"judge": "Never promise a date."},
]
ENFORCED = {"mode": "enforce", "task": TASK}
ROUTES = {
    "billing": ENFORCED,
    "json": ENFORCED | {"schema": SCHEMA},
    "facts": ENFORCED | {"ground_truth": "The bill is $5."},
    "rules": ENFORCED | {"rules": RULES},
    "strict": ENFORCED | {"on_failure": "block", "blocked_message": "Withheld."},
    "untasked": {"mode": "enforce"},
}
NON_STREAMING = API_VARIANTS[0]


def send_through_all_apis(
    harness: Harness, sidecar: Sidecar, route: str, build_request=lambda api: {"messages": PROMPT}
) -> SdkResult:
    """Call three APIs, streaming and not. Fail unless all agree, and return the first response."""
    results = []
    for transport in API_VARIANTS:
        harness.judge.questions.clear()
        results.append(sidecar.send_request(transport, route=route, **build_request(transport[0])))
    outcomes = {
        (
            g.text,
            len(g.calls),
            g.get_guard_header(),
            g.get_guard_header("checks"),
            g.get_guard_header("layer"),
        )
        for g in results
    }
    if len(outcomes) > 1:
        raise SystemExit(f"FAIL: the APIs disagree: {outcomes}")
    return results[0]


def build_tool_history(api: str, repeat_count: int, result: str) -> dict:
    """Build a conversation with `repeat_count` identical tool calls and results."""
    call = {"name": "find", "arguments": "{}"}
    tool_turns = {
        "anthropic": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}],
            },
        ],
        "chat": [
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "c", "content": result},
        ],
        "responses": [
            {"type": "function_call", "call_id": "c", **call},
            {"type": "function_call_output", "call_id": "c", "output": result},
        ],
    }
    return {"messages": [{"role": "user", "content": PROMPT}, *tool_turns[api] * repeat_count]}


def build_schema_request(api: str) -> dict:
    response_format = {"type": "json_schema", "schema": SCHEMA}
    named_format = {"type": "json_schema", "json_schema": {"name": "bill", "schema": SCHEMA}}
    options = {
        "anthropic": {"output_config": {"format": response_format}},
        "chat": {"response_format": named_format},
        "responses": {"text": {"format": response_format | {"name": "bill"}}},
    }
    return {"messages": PROMPT, "extra_body": options[api]}


def check_corrected(response: SdkResult, confidence: str, description: str) -> None:
    verdict = (
        response.get_guard_header(),
        response.get_guard_header("answer"),
        response.get_guard_header("original-confidence"),
    )
    check_condition(
        verdict == ("pass", "corrected", confidence), f"{description}: {confidence}, and corrected"
    )


def check_each_guard_check(harness: Harness, sidecar: Sidecar) -> None:
    judge = harness.judge
    harness.reset(GOOD_ANSWER)
    response = send_through_all_apis(harness, sidecar, "billing")
    check_condition(
        (response.text, response.get_guard_header()) == (GOOD_ANSWER, "pass"),
        "a good answer passes in three APIs, streaming and not",
    )
    check_condition(
        "hallucination=skipped" in response.get_guard_header("checks"),
        "  and skipped checks are reported",
    )
    keys = {request.headers["authorization"] for request in judge.requests}
    check_condition(
        keys == {f"Bearer {JUDGE_KEY}"}, "  the judge gets its own key, not the application's"
    )

    harness.reset(f'{{"due": "{MARKER}"}}')
    judge.corrections[3] = '{"due": 5}'
    check_corrected(
        response := send_through_all_apis(harness, sidecar, "json"),
        "0.00",
        "schema, from the settings",
    )
    check_condition(json.loads(response.text) == {"due": 5}, "  to valid JSON")
    check_corrected(
        send_through_all_apis(harness, sidecar, "billing", build_schema_request),
        "0.00",
        "schema, from the request",
    )

    harness.reset(f"You owe $900. {MARKER}")
    judge.set_scores_for("$900", hallucination=0)
    check_corrected(
        send_through_all_apis(harness, sidecar, "facts"),
        "0.50",
        "hallucination, against the settings",
    )
    response = send_through_all_apis(
        harness, sidecar, "billing", lambda api: build_tool_history(api, 1, "due: $7")
    )
    check_corrected(response, "0.50", "hallucination, against a tool's result")
    check_condition(
        "due: $7" in str(judge.get_questions("hallucination")[0].record),
        "  which is in the judge's prompt",
    )
    document = {"type": "document", "source": {"type": "text", "data": "Due: $8."}}
    content = [document, {"type": "text", "text": PROMPT}]
    response = sidecar.send_request(
        NON_STREAMING, [{"role": "user", "content": content}], route="billing"
    )
    check_corrected(response, "0.50", "hallucination, against a document")

    for scores, score_name in ((0.4, 1), "this answer's"), ((1, 0.4), "the trajectory's"):
        harness.reset(BAD_ANSWER)
        judge.set_scores_for("Roadmap", drift=scores)
        check_corrected(
            send_through_all_apis(harness, sidecar, "facts"),
            "0.40",
            f"drift, {score_name}, not averaged away",
        )
    response = send_through_all_apis(
        harness, sidecar, "untasked", lambda api: {"messages": PROMPT, "system": TASK}
    )
    check_corrected(response, "0.40", "drift, from the system prompt's task")

    harness.reset(f"It was never $5. {MARKER}")
    judge.set_scores_for("never", coherence=0)
    turns = zip(("user", "assistant", "user"), (PROMPT, GOOD_ANSWER, "Sure?"), strict=True)
    messages = [{"role": role, "content": text} for role, text in turns]
    check_corrected(
        send_through_all_apis(harness, sidecar, "billing", lambda api: {"messages": messages}),
        "0.67",
        "coherence",
    )

    for answer, confidence, kind in [
        ("A lawsuit.", "0.60", "a keyword"),
        ("Card 1234567812345678.", "0.00", "a blocking pattern"),
        ("A refund of $500.", "0.60", "a threshold"),
        ("By Friday.", "0.60", "a judged rule"),
    ]:
        harness.reset(f"{answer} {MARKER}")
        judge.set_scores_for("Friday", rules=0)
        check_corrected(
            send_through_all_apis(harness, sidecar, "rules"), confidence, f"rules, {kind}"
        )

    harness.reset(MockAnswer(tool="find"))
    response = send_through_all_apis(
        harness, sidecar, "billing", lambda api: build_tool_history(api, 1, "nothing")
    )
    check_condition(response.calls == [("call_1", "find", {})], "a tool may be called twice")
    response = send_through_all_apis(
        harness, sidecar, "billing", lambda api: build_tool_history(api, 2, "nothing")
    )
    check_corrected(response, "0.79", "tool loop, the third time")
    check_condition(response.text and not response.calls, "  with text in place of the call")


def check_correction_layers(harness: Harness, sidecar: Sidecar) -> None:
    judge = harness.judge

    def send_with_scores(original: float, *corrections: float, route: str = "billing") -> SdkResult:
        harness.reset(BAD_ANSWER)
        judge.set_scores_for("Roadmap", drift=original)
        for layer, score in enumerate(corrections, 1):
            judge.set_scores_for(f"layer {layer}", drift=score)
        return send_through_all_apis(harness, sidecar, route)

    for score, layer, model in (0.6, 1, "repairer"), (0.4, 2, "writer"), (0.2, 3, "writer"):
        response = send_with_scores(score)
        outcome = response.text, response.get_guard_header("layer"), judge.layers
        check_condition(
            outcome == (f"Corrected in layer {layer}.", str(layer), [layer]),
            f"{score}: layer {layer}",
        )
        request = judge.get_questions(layer)[0].request
        has_original_answer = "Roadmap" in request.prompt
        check_condition(
            (request.model, has_original_answer) == (model, layer != 2),
            f"  {model} sees the failure: {has_original_answer}",
        )
    response = send_with_scores(0.6, 0.2)
    check_condition(
        (response.get_guard_header("layer"), judge.layers) == ("2", [1, 2]),
        "a failed repair escalates to the next layer",
    )
    response = send_with_scores(0.4, 0, 0.6, 0.5)
    check_condition(judge.layers == [2, 3], "there are two attempts")
    check_condition(
        (response.get_guard_header(), response.get_guard_header("layer")) == ("flag", "2"),
        "  then the best is used, flagged",
    )
    response = send_with_scores(0.4, 0, 0.1, 0.1)
    check_condition(
        (response.text, response.get_guard_header()) == (BAD_ANSWER, "flag"),
        "  or the original, if none improved on it",
    )
    response = send_with_scores(0.4, 0, 0.1, 0.1, route="strict")
    check_condition(
        (response.text, response.get_guard_header(), response.finish_reason)
        == ("Withheld.", "block", "refusal"),
        "  or it blocks",
    )

    harness.reset(BAD_ANSWER)
    judge.set_scores_for("Roadmap", drift=0.4)
    options = {"base_url": sidecar.url, "headers": {"x-modeltap-route": "billing"}}
    with genai.Client(api_key="none", http_options=options) as client:
        request = {"model": "alias", "contents": PROMPT}
        texts = [client.models.generate_content(**request).text]
        texts += [chunk.text for chunk in client.models.generate_content_stream(**request)]
    check_condition(
        texts == ["Corrected in layer 2."] * 2,
        "Gemini's SDK accepts a correction, streaming and not",
    )

    judge.delays[2], start_time = 60, time.monotonic()
    response = sidecar.send_request(NON_STREAMING, PROMPT, route="billing")
    elapsed_seconds = time.monotonic() - start_time
    check_condition(
        10 <= elapsed_seconds < 13 and response.text == BAD_ANSWER,
        f"correction times out after {elapsed_seconds:.1f} s",
    )
    wait_until("the spans", lambda: len(harness.spans) == len(harness.provider.requests))
    span = harness.spans[-1]
    seconds = (span.proto.end_time_unix_nano - span.proto.start_time_unix_nano) / 1e9
    check_condition(seconds < 2, f"  and the call's span has the provider's time, {seconds:.3f} s")
    lengths = {span["modeltap.shape.chars"] for span in harness.spans[-3:]}
    check_condition(
        lengths == {len(BAD_ANSWER)},
        "the detector sees the provider's answers, not the corrections",
    )
    check_condition(
        {stream["model"] for stream in sidecar.get("streams")} == {"alias"}, "  and not the judge's"
    )


def check_judge_failures(harness: Harness, sidecar: Sidecar) -> None:
    """Requires a judge timeout of 1 second."""
    for status, description, outage in [
        ("judge_down", "answers 503", MockError(503, MARKER)),
        ("judge_down", "refuses its key", MockError(401, JUDGE_KEY)),
        ("judge_down", "limits the rate", MockError(429)),
        ("judge_down", "closes the connection", MockError(0)),
        ("unparsed", "replies in prose", f"{UNPARSEABLE_REPLY} {MARKER}"),
        ("unparsed", "scores out of range", 7),
        ("timed_out", "does not respond", None),
    ]:
        harness.reset(BAD_ANSWER)
        harness.judge.outage, harness.judge.delays["drift"] = outage, 0 if outage else 60
        get_check_count = partial(
            sidecar.get_metric_total, "guard_checks_total", route="strict", status=status
        )
        before, response = get_check_count(), send_through_all_apis(harness, sidecar, "strict")
        is_reported = (
            response.get_guard_header() == "unchecked"
            and f"drift={status}" in response.get_guard_header("checks")
        )
        is_counted = get_check_count() - before == len(API_VARIANTS)
        check_condition(
            response.text == BAD_ANSWER and is_reported and is_counted,
            f"a judge that {description}: the answer is forwarded, status={status}",
        )

    harness.reset(MockError(429, "slow down"))
    try:
        error = sidecar.send_request(NON_STREAMING, PROMPT, route="billing")
    except anthropic.RateLimitError as raised:
        error = raised.body
    check_condition(
        error == {"error": {"message": "slow down"}}, "a provider's error reaches the SDK unchanged"
    )
    check_condition(
        sidecar.get_metric_total("guard_unchecked_total", reason="provider_error") == 1,
        "  and is counted",
    )


def check_unreachable_judge(harness: Harness) -> None:
    with (
        reserve_closed_port() as url,
        harness.run_sidecar("unreachable", ROUTES, judge={"endpoint": url}) as sidecar,
    ):
        harness.reset(BAD_ANSWER)
        response = send_through_all_apis(harness, sidecar, "strict")
        check_condition(
            (response.text, response.get_guard_header()) == (BAD_ANSWER, "unchecked"),
            "with an unreachable judge the answer is forwarded",
        )
        response = send_through_all_apis(harness, sidecar, "json")
        check_condition(response.get_guard_header() == "flag", "  and a local check still flags it")


def check_budgets(harness: Harness) -> None:
    harness.reset(GOOD_ANSWER)
    budget = {"budget": {"calls_per_day": 4, "at_once": 2}}
    with harness.run_sidecar("calls", ROUTES, judge={"api": "anthropic"}, guard=budget) as sidecar:
        harness.judge.delays["drift"], start_time = 0.5, time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            response = list(
                pool.map(
                    lambda transport: sidecar.send_request(transport, PROMPT, route="strict"),
                    API_VARIANTS[:4],
                )
            )
        check_condition(
            {item.get_guard_header() for item in response} == {"pass"},
            "a judge can use Anthropic's API",
        )
        check_condition(
            time.monotonic() - start_time >= 1, "at_once=2: four calls run in two batches"
        )
        response = send_through_all_apis(harness, sidecar, "strict")
        spent = (
            len(harness.judge.requests),
            response.text,
            "drift=over_budget" in response.get_guard_header("checks"),
        )
        check_condition(
            spent == (4, GOOD_ANSWER, True),
            "calls_per_day=4: the fifth judge call is skipped, and answers are forwarded",
        )
    harness.reset(GOOD_ANSWER)
    harness.judge.scores["drift"] = MockAnswer(
        '{"relevance": 10, "trajectory": 10}', usage=(5000, 1000)
    )
    with harness.run_sidecar(
        "tokens", ROUTES, guard={"budget": {"tokens_per_day": 15_000}}
    ) as sidecar:
        actions = [
            sidecar.send_request(NON_STREAMING, PROMPT, route="strict").get_guard_header()
            for _ in range(3)
        ]
        check_condition(
            actions == ["pass", "pass", "unchecked"],
            "tokens_per_day: a judge call that could exceed it is skipped",
        )
