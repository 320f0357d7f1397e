"""Selects the prompts whose first token is unstable or nearly tied.

These are the border inputs of Chauvin et al., "Token-Efficient Change Detection in LLM APIs", 2026.
"""

from collections import Counter
from typing import Any

from modeltap.evals.probe.prompts import CANDIDATE_PROMPTS
from modeltap.evals.probe.records import ProbeState, Sample, Samples
from modeltap.evals.probe.rule import MIN_COVERAGE
from modeltap.evals.probe.sampler import Sampler

ROUND_CALLS = 60
PROMPT_COUNT = 20
MIN_UNSTABLE_COUNT = 10  # with fewer, a round has ROUND_CALLS different prompts
MAX_PASSES = 5


async def discover_prompts(sampler: Sampler, parameters: dict[str, Any]) -> ProbeState:
    samples: Samples = {prompt: [] for prompt in CANDIDATE_PROMPTS}
    await sampler.collect_samples(CANDIDATE_PROMPTS[:ROUND_CALLS], parameters, samples)
    margins = {p: _get_margin(s[0]) for p, s in samples.items() if s and s[0].logprobs}
    if len(margins) >= MIN_COVERAGE * ROUND_CALLS:
        prompts = sorted(margins, key=margins.__getitem__)[:PROMPT_COUNT]
        return ProbeState(parameters=parameters, prompts=prompts, samples_per_prompt=1)

    await sampler.collect_samples(CANDIDATE_PROMPTS[ROUND_CALLS:], parameters, samples)
    answered = stable = [prompt for prompt in samples if samples[prompt]]
    if len(answered) < MIN_COVERAGE * len(samples):
        raise sampler.build_error()
    for _ in range(MAX_PASSES - 1):
        await sampler.collect_samples(stable, parameters, samples)
        stable = [prompt for prompt in stable if _count_tokens(samples[prompt]) == 1]
        if not 0 < len(answered) - len(stable) < 2 * PROMPT_COUNT:
            break  # the endpoint is deterministic, or there are enough unstable prompts

    # A frequent first token is the model's stock opening, which a small change does not displace.
    frequencies = Counter(samples[prompt][0].token for prompt in answered)
    ranked = sorted(
        answered, key=lambda p: (_count_tokens(samples[p]) == 1, frequencies[samples[p][0].token])
    )
    count = PROMPT_COUNT if len(answered) - len(stable) >= MIN_UNSTABLE_COUNT else ROUND_CALLS
    return ProbeState(
        parameters=parameters, prompts=ranked[:count], samples_per_prompt=ROUND_CALLS // count
    )


def _count_tokens(samples: list[Sample]) -> int:
    return len({sample.token for sample in samples})


def _get_margin(sample: Sample) -> float:
    *_, second, first = sorted(sample.logprobs.values())
    return first - second
