"""Collects first-token samples within the caps of one run."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from modeltap.evals.client import Client
from modeltap.evals.probe.records import Sample, Samples
from modeltap.evals.records import Case, Cost, Failure, Result
from modeltap.evals.runner.caller import CaseExecutor
from modeltap.evals.suite import Suite

TOP_LOGPROB_COUNT = 5
MAX_TOKEN_CHARS = 32
FIRST_WORD = re.compile(r"\s*\S*")  # stands in for the first token if the output limit exceeds 1


class IncompleteRoundError(Exception):
    pass


class _Alternative(Struct):
    token: str
    logprob: float


class _Position(Struct):
    top_logprobs: list[_Alternative]


class _Logprobs(Struct):
    content: list[_Position]


class _Choice(Struct):
    logprobs: _Logprobs


class _Completion(Struct):
    choices: list[_Choice]


class Sampler:
    def __init__(self, suite: Suite, client: Client) -> None:
        self._executor = CaseExecutor(suite, client, Cost())
        self._concurrency = suite.limits.concurrency
        self.spent, self.request_id = Cost(), ""
        self.last_failure: Failure | None = None

    async def send_prompt(self, prompt: str, parameters: Mapping[str, Any]) -> Result:
        case = Case(id=prompt, prompt=prompt, parameters=dict(parameters))
        if not (result := await self._executor.execute_case(case, 0)):
            return Result(case=prompt, failure=self._executor.stop_reason)
        self.spent += result.spent
        self.last_failure = result.failure or self.last_failure
        if result.answer:
            self.request_id = result.request_id
        return result

    async def collect_samples(
        self, prompts: Sequence[str], parameters: Mapping[str, Any], samples: Samples
    ) -> None:
        """Add one sample to `samples` for each of `prompts` that is answered."""
        pending = iter(prompts)

        async def run_worker() -> None:
            for prompt in pending:
                if sample := parse_sample(await self.send_prompt(prompt, parameters)):
                    samples[prompt].append(sample)

        await asyncio.gather(*(run_worker() for _ in range(self._concurrency)))
        if self._executor.stop_reason:
            raise self.build_error()

    def build_error(self) -> IncompleteRoundError:
        failures = filter(None, (self._executor.stop_reason, self.last_failure))
        return IncompleteRoundError("; ".join(map(format_failure, failures)))


def format_failure(failure: Failure) -> str:
    return f"{failure.cause}: {failure.message}"


def parse_sample(result: Result) -> Sample | None:
    if not result.answer:
        return None
    logprobs = {}
    with suppress(msgspec.DecodeError, IndexError):  # the response has no log probabilities
        choice = msgspec.json.decode(result.raw, type=_Completion).choices[0]
        alternatives = choice.logprobs.content[0].top_logprobs[:TOP_LOGPROB_COUNT]
        logprobs = {item.token[:MAX_TOKEN_CHARS]: item.logprob for item in reversed(alternatives)}
    token = FIRST_WORD.findall(result.answer.text[:MAX_TOKEN_CHARS])[0]
    return Sample(token, result.answer.usage.input, logprobs if len(logprobs) > 1 else {})
