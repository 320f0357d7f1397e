"""CPU microseconds to parse an exchange in each format: `python -m benchmarks.dialects`.

A small exchange is one question and 20 response chunks. A large one is 201 turns (400 KB, where the
API has turns) and 2,000 chunks. Embeddings are 1 and 256 vectors of 1,536 numbers.
"""

import random
import time
import timeit

from modeltap.dialects import parse_exchange
from modeltap.records import Exchange, Server
from tests.dialects.bodies import encode_json
from tests.dialects.samples import build_embedding_responses, build_samples


def measure_microseconds(request: dict, path: str, content_type: str, body: bytes) -> str:
    exchange = Exchange(
        server=Server("upstream", "llm.test", 443),
        method="POST",
        path=path,
        request_headers={},
        request_body=[encode_json(request)],
        status=200,
        response_headers={"content-type": content_type},
        response_body=[body],
        arrivals=[0.1],
        time=0,
        duration=1,
    )
    call = parse_exchange(exchange)
    assert (call.error, call.unread) == ("", ""), path
    timer = timeit.Timer(lambda: parse_exchange(exchange), timer=time.process_time)
    number = max(1, round(0.005 / timer.timeit(1)))
    return f"{min(timer.repeat(5, number)) / number * 1e6:,.0f}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def main() -> None:
    turn = "Some words of a turn. " * 90
    small, large = (
        build_samples([" word"] * 20, [turn]),
        build_samples([" word"] * 2000, [turn] * 201),
    )
    print_row("Format", "Small", "Small, streamed", "Large", "Large, streamed")
    print_row(*["---"] * 5)
    for name in small:
        cases = [(size[name], streamed) for size in (small, large) for streamed in (False, True)]
        print_row(
            name,
            *(
                measure_microseconds(s.request, *s.build_response(streamed))
                for s, streamed in cases
            ),
        )
    rng, path = random.Random(0), "/v1/embeddings"
    vector = [round(rng.gauss(0, 0.03), 9) for _ in range(1536)]
    one, many = (
        measure_microseconds(
            {"input": [turn] * n},
            path,
            "json",
            encode_json(build_embedding_responses([vector] * n)[path]),
        )
        for n in (1, 256)
    )
    print_row("embeddings", one, "", many, "")


if __name__ == "__main__":
    main()
