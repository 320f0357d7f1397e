"""Finds the cheapest request parameters with which an endpoint returns a visible first token."""

from typing import Any

from modeltap.evals.probe.sampler import TOP_LOGPROB_COUNT, Sampler
from modeltap.evals.suite import OUTPUT_LIMITS, Suite, get_output_limit_name

TEST_PROMPT = "Say yes."
OUTPUT_LIMIT_STEPS = 1, 16, 64
REASONING_EFFORTS = "none", "minimal", "low"
# What an error message mentions, by the parameter that it rejects. The order is the fallback order.
REJECTION_KEYWORDS = {
    "reasoning_effort": ("reasoning_effort", "reasoning effort", "reasoning.effort"),
    "logprobs": ("logprob", "log prob"),
    "temperature": ("temperature",),
    "output_limit": ("tokens", "output limit"),
}


class UnsupportedModelError(Exception):
    pass


class _Request:
    """The parameters to try next. Every adjustment is one-way, so negotiation terminates."""

    def __init__(self, suite: Suite) -> None:
        is_openai = suite.api == "openai"
        self._limit_name = get_output_limit_name(suite.endpoint) if is_openai else OUTPUT_LIMITS[0]
        self._limits = list(OUTPUT_LIMIT_STEPS[1:])
        self._efforts = list(REASONING_EFFORTS) if is_openai else []
        self.parameters: dict[str, Any] = {self._limit_name: 1, "temperature": 0}
        if is_openai:
            self.parameters |= {"logprobs": True, "top_logprobs": TOP_LOGPROB_COUNT}

    def adjust_to_rejection(self, message: str) -> bool:
        """Return False if nothing is left to adjust."""
        if self._limit_name == OUTPUT_LIMITS[0] and OUTPUT_LIMITS[1] in message:
            self.parameters[OUTPUT_LIMITS[1]] = self.parameters.pop(self._limit_name)
            self._limit_name = OUTPUT_LIMITS[1]
            return True
        mentioned = [
            name
            for name, keywords in REJECTION_KEYWORDS.items()
            if any(keyword in message.lower() for keyword in keywords)
        ]
        return any(map(self._relax_parameter, [*mentioned, *REJECTION_KEYWORDS]))

    def adjust_to_hidden_tokens(self) -> bool:
        """Return False if nothing is left to adjust."""
        is_effort_set = "reasoning_effort" in self.parameters
        return (not is_effort_set and self._set_next_effort()) or self._raise_output_limit()

    def _relax_parameter(self, name: str) -> bool:
        if name == "output_limit":
            return self._raise_output_limit()
        if self.parameters.pop(name, None) is None:
            return False
        if name == "logprobs":
            del self.parameters["top_logprobs"]
        elif name == "reasoning_effort":
            self._set_next_effort()
        return True

    def _set_next_effort(self) -> bool:
        if is_available := bool(self._efforts):
            self.parameters["reasoning_effort"] = self._efforts.pop(0)
        return is_available

    def _raise_output_limit(self) -> bool:
        if is_available := bool(self._limits):
            self.parameters[self._limit_name] = self._limits.pop(0)
        return is_available


async def negotiate_parameters(suite: Suite, sampler: Sampler) -> dict[str, Any]:
    request, max_tokens = _Request(suite), OUTPUT_LIMIT_STEPS[-1]
    while True:
        result = await sampler.send_prompt(TEST_PROMPT, request.parameters)
        if result.answer:
            billed_tokens = result.answer.usage.output or 0
            if result.answer.text and billed_tokens <= max_tokens:
                return request.parameters
            if not request.adjust_to_hidden_tokens():
                raise UnsupportedModelError(
                    f"it bills {billed_tokens:,} output tokens for a call, despite the limit"
                    if result.answer.text
                    else f"it returns no visible text within {max_tokens} output tokens"
                )
        elif not (failure := result.failure) or failure.cause not in {"bad_request", "not_found"}:
            raise sampler.build_error()
        elif failure.cause == "not_found" or not request.adjust_to_rejection(failure.message):
            raise UnsupportedModelError(f"the endpoint answers {failure.status}: {failure.message}")
