"""`make e2e-agent`: the OpenAI Agents SDK runs through a sidecar, and only later turns change.

The provider is a scripted Responses API. Both of its models answer a first turn alike.
"""

import asyncio
import json
import secrets
import sys
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.observability import Handler, serve_handler
from tests.support import traffic

ALIAS, CONCURRENCY = "agent-latest", 4
BASELINE_RUNS, RUNS_PER_ROUND, MAX_CHANGED_RUNS, MAX_ROLLBACK_RUNS = 150, 20, 120, 400


@dataclass
class Weights:
    stop_probability: float = 0.55  # after each tool result
    broken_argument_share: float = 0  # of the calls after the first


def generate_output_item(weights: Weights, items: list[dict], random: Random) -> dict:
    topic = random.choice(traffic.DEFAULT_TOPICS)
    is_first_turn = items[-1].get("type") != "function_call_output"
    if not is_first_turn and random.random() < weights.stop_probability:
        text = traffic.PLAIN(random, traffic.Question(topic, ""))
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "role": "assistant", "status": "completed", "content": content}
    arguments = json.dumps({"query": traffic.generate_prose(random, topic, 1)})
    if not is_first_turn and random.random() < weights.broken_argument_share:
        arguments = arguments[:-1]
    call_id = f"call_{secrets.token_hex(8)}"
    return {"type": "function_call", "name": "search", "call_id": call_id, "arguments": arguments}


@contextmanager
def serve_provider(weights: Weights) -> Generator[str]:
    random = Random(1)

    class Api(Handler):
        def do_POST(self) -> None:  # noqa: N802
            item = generate_output_item(weights, json.loads(self.read())["input"], random)
            response = {
                "id": f"resp_{secrets.token_hex(12)}",
                "object": "response",
                "status": "completed",
                "model": "agent-2026-03-01",
                "output": [item | {"id": f"item_{secrets.token_hex(8)}"}],
            }
            self.send_body(json.dumps(response))

    with serve_handler(Api) as url:
        yield url


async def run_agent(url: str, run_count: int, random: Random) -> None:
    @function_tool
    def search(query: str) -> str:
        """Search the help desk's articles."""
        return traffic.generate_prose(random, random.choice(traffic.DEFAULT_TOPICS), 3)

    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        model = OpenAIResponsesModel(ALIAS, client)
        agent = Agent("helpdesk", instructions="Search, then answer.", model=model, tools=[search])
        config = RunConfig(tracing_disabled=True)  # traces would go to OpenAI

        async def run_worker() -> None:
            for _ in range(run_count // CONCURRENCY):
                question = traffic.generate_question(random).text
                await Runner.run(agent, question, max_turns=200, run_config=config)

        await asyncio.gather(*(run_worker() for _ in range(CONCURRENCY)))


def main() -> None:
    directory, weights, random = create_output_directory("e2e-agent"), Weights(), Random(0)
    port, admin_port = find_free_port(), find_free_port()
    admin = f"http://127.0.0.1:{admin_port}"

    def get_open_pages() -> list[dict]:
        findings = json.loads(fetch_text(f"{admin}/api/findings"))
        return [finding for finding in findings if finding["pages"] and not finding["closed"]]

    def send_runs(run_count: int) -> None:
        asyncio.run(run_agent(f"http://127.0.0.1:{port}", run_count, random))

    def send_until(description: str, is_done, max_runs: int) -> None:
        run_count = 0
        while run_count < max_runs and not is_done():
            send_runs(RUNS_PER_ROUND)
            run_count += RUNS_PER_ROUND
        wait_until(description, is_done, timeout_seconds=5)
        print(f"ok    {description} within {run_count} runs")

    with serve_provider(weights) as upstream:
        serve = [sys.executable, "-m", "modeltap", "serve", "--upstream", upstream]
        serve += ["--port", port, "--admin-port", admin_port, "--state-dir", directory / "state"]
        with run_process(serve, directory / "modeltap.log", f"{admin}/readyz"):
            send_runs(BASELINE_RUNS)
            (stream,) = json.loads(fetch_text(f"{admin}/api/streams"))
            excluded = sum(stream["left_out"].values())
            check_condition(stream["state"] == "watching", "the stream is watched")
            check_condition(excluded < stream["calls"] / 20, f"{excluded} calls are excluded")
            check_condition(not get_open_pages(), f"{stream['calls']} steady calls page no one")

            weights.stop_probability /= 3
            send_until("more turns per run page", get_open_pages, MAX_CHANGED_RUNS)
            (finding,) = get_open_pages()
            check_condition("turns per run went from" in finding["summary"], finding["summary"])

            weights.broken_argument_share = 0.25
            send_until("broken arguments page", lambda: get_open_pages()[1:], MAX_CHANGED_RUNS)
            incidents = {finding["incident"] for finding in get_open_pages()}
            check_condition(len(incidents) == 1, "both findings are one incident")

            vars(weights).update(vars(Weights()))
            send_until("the rollback closes it", lambda: not get_open_pages(), MAX_ROLLBACK_RUNS)


if __name__ == "__main__":
    main()
