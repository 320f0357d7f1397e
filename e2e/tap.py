"""`make e2e-tap`: real SDKs call a real model through a sidecar, and its weights are swapped."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from anthropic import Anthropic
from openai import OpenAI

from e2e import smollm
from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.observability import run_collector, run_prometheus
from e2e.questions import SYSTEM, generate_questions

ALIAS = "helpdesk"
CALLS_BEFORE, MAX_CALLS_AFTER, CALLS_PER_ROUND = 180, 300, 30
CONCURRENCY, MAX_TOKENS = 6, 80
SHAPE_FINDING = 'modeltap_finding_open{kind="shape", cause="provider"}'


def build_sdk_callers(url: str) -> list[Callable[[str], str]]:
    """Return a prompt-to-text function for each dialect's official SDK, streaming and not."""
    anthropic = Anthropic(base_url=url, api_key="none", max_retries=0).messages
    openai = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)

    def build_messages_request(prompt: str) -> dict:
        turns = [{"role": "user", "content": prompt}]
        return {"model": ALIAS, "max_tokens": MAX_TOKENS, "system": SYSTEM, "messages": turns}

    def build_chat_request(prompt: str) -> dict:
        turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
        return {"model": ALIAS, "max_tokens": MAX_TOKENS, "messages": turns}

    def build_responses_request(prompt: str) -> dict:
        limit = {"max_output_tokens": MAX_TOKENS}
        return {"model": ALIAS, "instructions": SYSTEM, "input": prompt, **limit}

    return [
        lambda prompt: "".join(
            b.text for b in anthropic.create(**build_messages_request(prompt)).content
        ),
        lambda prompt: "".join(
            event.delta.text
            for event in anthropic.create(**build_messages_request(prompt), stream=True)
            if event.type == "content_block_delta"
        ),
        lambda prompt: (
            openai.chat.completions.create(**build_chat_request(prompt)).choices[0].message.content
        ),
        lambda prompt: "".join(
            choice.delta.content or ""
            for chunk in openai.chat.completions.create(**build_chat_request(prompt), stream=True)
            for choice in chunk.choices
        ),
        lambda prompt: openai.responses.create(**build_responses_request(prompt)).output_text,
        lambda prompt: "".join(
            event.delta
            for event in openai.responses.create(**build_responses_request(prompt), stream=True)
            if event.type == "response.output_text.delta"
        ),
    ]


def send_requests(calls: Iterator[tuple[Callable[[str], str], str]], count: int) -> list[str]:
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return list(pool.map(lambda call: call[0](call[1]), islice(calls, count)))


def main() -> None:
    directory = create_output_directory("e2e-tap")
    model_port, port, admin_port = find_free_port(), find_free_port(), find_free_port()
    admin = f"http://127.0.0.1:{admin_port}"
    serve = [sys.executable, "-m", "modeltap", "serve", "--state-dir", directory / "state"]
    serve += ["--upstream", f"http://127.0.0.1:{model_port}"]
    serve += ["--port", port, "--admin-port", admin_port]
    calls = zip(cycle(build_sdk_callers(f"http://127.0.0.1:{port}")), generate_questions(seed=1))
    answers: list[str] = []

    with run_collector(directory) as traces, run_prometheus(directory, [admin_port]) as metrics:

        def run_sidecar(endpoint: str, protocol: str):
            otlp = {
                "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
                "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            }
            return run_process(
                serve, directory / "modeltap.log", f"{admin}/readyz", os.environ | otlp
            )

        def make_calls(count: int) -> None:
            answers.extend(send_requests(calls, count))
            metric = "modeltap_stream_calls_total"
            wait_until(
                "Prometheus to count every call", lambda: metrics.query_sum(metric) == len(answers)
            )

        with (
            run_sidecar(traces.grpc_url, "grpc"),
            smollm.serve_model(smollm.SMALL, ALIAS, model_port),
        ):
            make_calls(CALLS_BEFORE)
            check_condition(
                metrics.query('modeltap_stream_state{state="watching"}'), "the stream is watched"
            )
            # A local model's latency varies with machine load, so service findings are expected.
            finding_count = metrics.query_sum('modeltap_findings_total{kind!="service"}')
            check_condition(not finding_count, f"only service findings in {len(answers)} calls")
            check_condition(not metrics.query_sum("modeltap_errors_total"), "no call failed")

        # The sidecar restarts too, so the baseline must be restored from its state directory.
        with (
            run_sidecar(traces.http_url, "http/protobuf"),
            smollm.serve_model(smollm.LARGE, ALIAS, model_port),
        ):
            while (
                not metrics.query(SHAPE_FINDING) and len(answers) < CALLS_BEFORE + MAX_CALLS_AFTER
            ):
                make_calls(CALLS_PER_ROUND)
            after = len(answers) - CALLS_BEFORE
            check_condition(
                metrics.query(SHAPE_FINDING), f"Prometheus has a shape finding within {after} calls"
            )
            identity_findings = 'modeltap_findings_total{kind=~"model_id|fingerprint"}'
            check_condition(
                not metrics.query_sum(identity_findings),
                "no model_id or fingerprint finding was raised",
            )
            for finding in json.loads(fetch_text(f"{admin}/api/findings")):
                print(f"      {finding['kind']}: {finding['summary']}")

        wait_until("the spans", lambda: len(traces.spans) >= len(answers))
    spans = traces.spans
    check_condition(
        len(spans) == len(answers), f"the collector has {len(spans)} spans, by gRPC and by HTTP"
    )
    lengths = sorted(span["modeltap.shape.chars"] for span in spans)
    check_condition(
        lengths == sorted(map(len, answers)), "their lengths are those that the SDKs received"
    )
    check_condition(
        {span["gen_ai.response.model"] for span in spans} == {ALIAS}, "all name one model"
    )
    fingerprints = {span.get("openai.response.system_fingerprint") for span in spans} - {None}
    check_condition(len(fingerprints) == 1, "and one fingerprint")


if __name__ == "__main__":
    main()
