"""Builds runs without calling a provider."""

import random

from modeltap.evals.records import Case, Checks, Header, Result, Run
from modeltap.records import Answer

WORDS = "river stone market engine letter garden window signal paper bridge winter table".split()  # noqa: SIM905


def generate_texts(count, seed, template="{}."):
    rng = random.Random(seed)
    return [
        template.format(" ".join(rng.choices(WORDS, k=rng.randint(8, 16)))) for _ in range(count)
    ]


def build_run(texts, *, name="run", contains=(), prompt="Question {}"):
    checks = Checks(contains=contains)
    cases = [Case(id=f"c{i}", prompt=prompt.format(i), checks=checks) for i in range(len(texts))]
    results = [
        Result(case=case.id, answer=None if text is None else Answer(text=text, model="m-1"))
        for case, text in zip(cases, texts, strict=True)
    ]
    return Run(header=Header(id=name), cases={case.id: case for case in cases}, results=results)
