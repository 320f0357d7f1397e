"""The same traffic and key give the same findings, live or from a log."""

import json
from random import Random

from tests.support import calls
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.traffic import CHATTY, PLAIN, TERSE, generate_question
from tests.support.wire import wait_until


def generate_traffic():
    random = Random(0)
    for count, model, system in [
        (120, PLAIN, "Be kind."),
        (120, TERSE, "Be brief."),
        (40, CHATTY, "Be brief."),
    ]:
        for _ in range(count):
            question = generate_question(random)
            yield system, question.text, model(random, question)


def select_compared_fields(finding):
    return {name: finding[name] for name in ("kind", "cause", "responses", "moved", "affected")}


async def wait_until_analysed(sidecar, count):
    async def is_count_reached():
        return [stream["calls"] for stream in await sidecar.get_streams()] == [count]

    await wait_until(is_count_reached)


async def test_serve_across_a_restart_finds_what_replay_finds(
    modeltap, upstream, tmp_path, monkeypatch
):
    monkeypatch.setenv("MODELTAP_KEY", "one key for both commands, and long enough")
    rows = list(generate_traffic())
    # Calls this close together all get the same threshold, whatever the real gaps are.
    log = [
        {
            "time": 1_750_000_000 + n / 100,
            "model": "alias",
            "system": system,
            "prompt": prompt,
            "output": text,
        }
        for n, (system, prompt, text) in enumerate(rows)
    ]
    (path := tmp_path / "calls.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
    replay = await modeltap("replay", "--json", path)
    assert await replay.wait_for_exit_code() == 1
    replayed = [json.loads(line) for line in replay.output.splitlines()]
    assert [finding["cause"] for finding in replayed] == ["app", "provider"]

    # The restart comes just before the swap is found, and the end just as it is.
    end = replayed[-1]["row"]
    for part, expected in (range(end - 1), replayed[:1]), (range(end - 1, end), replayed):
        serve = await modeltap("serve", *EPHEMERAL_PORT_FLAGS, "--upstream", upstream.url)
        sidecar = await serve.wait_for_client()
        for n in part:
            system, prompt, text = rows[n]
            upstream.answer = calls.build_chat_response(text, id=f"c{n}")
            messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
            await sidecar.send_request(calls.build_chat_request(messages=messages))
        await wait_until_analysed(sidecar, part.stop)
        assert [*map(select_compared_fields, reversed(await sidecar.get_findings("shape")))] == [
            *map(select_compared_fields, expected)
        ]
        sidecar.abort_connections()
        serve.process.terminate()
        assert await serve.wait_for_exit_code() == 0
