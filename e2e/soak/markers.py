"""Put a marker in every sensitive field, then search each mode's outputs for it."""

import asyncio
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import aiohttp

from e2e.components import check_condition
from e2e.soak.calls import DIALECTS, EVENTS, JSON, Call, Fault, build_call, build_error_call, encode
from e2e.soak.harness import Collector, Harness, ModeltapProcess, wait_until
from e2e.soak.sockets import build_frame
from tests.dialects.samples import build_embedding_responses, build_samples
from tests.receivers.proxy.sockets import (
    build_create_event,
    build_response_events,
    encode_events,
    encode_frames,
)
from tests.support.spans import (
    ReportedCall,
    build_logs_request,
    build_traces_request,
    encode_otlp_json,
)

MARKER = "zqxmarkerjv"  # one word, so no splitting, quoting or escaping can hide it
# A positive control: route names are retained, so a valid search must find this one.
CONTROL = "zqxcontroljv"
SECRETS = {f"MODELTAP_{n}": f"{n}-of-{MARKER}" for n in ("KEY", "HUB_TOKEN", "ADMIN_TOKEN")}
PAGES = ("/metrics", "/", "/?show=streams", "/api/findings", "/api/streams")
BASELINE_CALLS = 400  # enough for the shape detector


def add_markers(plain: Call) -> Call:
    secret = MARKER.encode()
    names = b"authorization: Bearer ", b"x-api-key: ", b"api-key: ", b"cookie: session="
    names += b"x-goog-api-key: ", b"x-amz-security-token: "
    headers = [*(name + secret for name in names), b"x-modeltap-route: " + CONTROL.encode()]
    return replace(
        plain,
        target=f"{plain.target}?key={MARKER}",
        request_headers=[*plain.request_headers, *headers],
        response_headers=[*plain.response_headers, b"set-cookie: session=" + secret],
    )


def generate_swap_calls(harness: Harness) -> Iterator[Call]:
    """Yield short answers, then long ones with another model ID, so that findings are raised."""
    words = [MARKER, "the", "parcel", "is", "late", "perhaps", "today", "sorry", "12", "again."]
    for length, model_id in [(15, "helpdesk-1")] * BASELINE_CALLS + [(90, "helpdesk-2")] * (
        BASELINE_CALLS // 4
    ):
        prompt, answer = (" ".join(harness.random.choices(words, k=k)) for k in (12, length))
        plain = build_call(f"{MARKER} {prompt}", f"{MARKER} {answer}", model_id=model_id)
        system = b'"messages": [%b, ' % encode({"role": "system", "content": MARKER})
        yield replace(plain, request=plain.request.replace(b'"messages": [', system))


def generate_dialect_calls() -> Iterator[Call]:
    for sample, streamed in product(
        build_samples([MARKER, "!"], [MARKER] * 3).values(), [False, True]
    ):
        path, label, body = sample.build_response(streamed)
        headers = [f"content-type: {label}".encode()]
        yield Call(path, encode(sample.request), [body], response_headers=headers)
    for path, document in build_embedding_responses().items():
        yield Call(path, encode({"model": "embed", "input": MARKER}), [encode(document)])


def generate_edge_cases() -> Iterator[Call]:
    secret, error = MARKER.encode(), {"type": "error", "error": {"message": MARKER}}
    for dialect, stream in product(DIALECTS, [False, True]):
        plain = build_call(MARKER, MARKER, model="odd", dialect=dialect, stream=stream)
        yield from (
            plain,
            build_error_call(plain, 401, MARKER),
            build_error_call(plain, 200, MARKER),
        )
        yield replace(plain, fault=Fault.RESET_BEFORE_RESPONSE)
        yield replace(plain, request=b'{"' + secret)
        yield replace(plain, response=[b'{"' + secret])
        yield replace(plain, response=[secret], response_headers=[JSON, b"content-encoding: gzip"])
        yield replace(plain, target="/v1/unknown")
        if stream:
            broken = [plain.response[0], b"data: %b\n\n" % encode(error)]
            yield replace(plain, response=broken, response_headers=[EVENTS])
            yield replace(plain, fault=Fault.RESET_DURING_RESPONSE)
            yield replace(plain, fault=Fault.CLIENT_DISCONNECT)
    for plain in generate_dialect_calls():
        yield from (build_error_call(plain, 400, MARKER), replace(plain, response=[b'{"' + secret]))
    tool_call = {"function": {"name": "look_up", "arguments": json.dumps({MARKER: MARKER})}}
    answer = {"model": "odd-1", "choices": [{"message": {"tool_calls": [tool_call]}}]}
    yield replace(build_call(MARKER, model="odd"), response=[encode(answer)])


async def run(harness: Harness) -> None:
    exports: list[bytes] = []
    collector = Collector(exports.append)
    await harness.stack.enter_async_context(collector.serve_connections())
    env = SECRETS | collector.env
    child_command = ["--", sys.executable, "-c", "import time; time.sleep(300)", MARKER]
    hub = harness.create_hub(**SECRETS)
    for sidecar, monitor_process in [
        (standalone := harness.create_standalone_sidecar("serve", **env), standalone),
        (
            wrapping := harness.create_standalone_sidecar(
                "run", *child_command, subcommand="run", **env
            ),
            wrapping,
        ),
        (harness.create_hub_sidecar(hub.url, **env), hub),
        (harness.create_hub_sidecar(collector.url, "sidecar-to-collector", **SECRETS), None),
    ]:
        commands = {sidecar, monitor_process or sidecar}
        await asyncio.gather(*(command.start() for command in commands))
        await _send_parseable_calls(harness, sidecar)
        outputs = {"refusals": await _send_markers(harness, sidecar)}
        if monitor_process:
            await wait_until("a finding", monitor_process.get_findings)
            await monitor_process.wait_for_metric(
                "modeltap_stream_calls_total", BASELINE_CALLS + BASELINE_CALLS // 4
            )
            outputs |= {page: (await monitor_process.get(page)).encode() for page in PAGES}
            outputs["open state"] = _read_state(harness, monitor_process)
        outputs["the tap's metrics"] = (await sidecar.get("/metrics")).encode()
        for command in sorted(commands, key=lambda command: command is hub):
            await command.stop()
        outputs["logs"] = b"".join(command.log.read_bytes() for command in commands)
        outputs["spans" if monitor_process else "observations"] = b"".join(exports)
        outputs["state"] = b"".join(_read_state(harness, command) for command in commands)
        exports.clear()
        check_condition(
            b"upstream_reset" in outputs["refusals"], "modeltap generated error responses"
        )
        _check_no_marker(
            sidecar.log.stem,
            outputs,
            {"refusals"} if monitor_process else {"refusals", "logs", "state"},
        )
    await _check_reported_calls(harness)
    await _check_replay(harness)
    check_condition(
        not (unexpected_files := [*harness.home.rglob("*")]),
        f"no other file was written: {unexpected_files}",
    )


async def _send_parseable_calls(harness: Harness, sidecar: ModeltapProcess) -> None:
    """Check that the marked calls are parsed, since unparsed text could not leak."""
    calls, response_events = list(generate_dialect_calls()), build_response_events(MARKER)
    await harness.send_calls(sidecar, map(add_markers, calls))
    response_events[0]["response"]["id"] = response_events[-1]["response"]["id"] = (
        "resp_1"  # IDs are kept on purpose
    )
    error = {"type": "error", "status": 400, "error": {"message": MARKER}}
    steer = {"type": "response.steer", "input": MARKER}
    turns = encode_events(
        [
            build_create_event(MARKER, instructions=MARKER),
            steer,
            *response_events,
            build_create_event(MARKER),
            error,
        ]
    )
    secrets = f"key={MARKER}", add_markers(Call()).request_headers
    for compressed in False, True:
        await harness.sockets.run_script(
            sidecar.port, list(encode_frames(turns, compressed)), *secrets
        )
    await sidecar.wait_for_metric("modeltap_requests_total", len(calls) + 4)
    unanalysed = await sidecar.get_metric_total("modeltap_unanalysed_total")
    check_condition(
        not unanalysed, f"{len(calls)} calls in every dialect, and 4 on WebSockets, were parsed"
    )
    for broken in (
        build_frame(b'{"' + MARKER.encode(), from_client=False),
        (True, b"\xff" + MARKER.encode()),
    ):
        await harness.sockets.run_script(
            sidecar.port, [*encode_frames(turns[:1]), broken], *secrets
        )


async def _send_markers(harness: Harness, sidecar: ModeltapProcess) -> bytes:
    """Return the response bodies that modeltap generated."""
    generated_bodies = b""
    with harness.create_client(sidecar) as client:
        for scripted_call in (*generate_swap_calls(harness), *generate_edge_cases()):
            response = await client.send_verified(add_markers(scripted_call))
            generated_bodies += response.body if response.status == 502 else b""
        bad = [f"not a header {MARKER}".encode()]
        _, response = await client.send_unverified(
            add_markers(replace(build_call(MARKER), response_headers=bad))
        )
        generated_bodies += response.body
        # A 400 response may echo the client's bytes, but only to that client.
        await client.send_unverified(add_markers(replace(build_call(MARKER), request_headers=bad)))
    return generated_bodies


async def _check_reported_calls(harness: Harness) -> None:
    hub = harness.create_hub("spans", **SECRETS)
    await hub.start()
    attributes = {
        "modeltap.route": CONTROL,
        "gen_ai.system_instructions": MARKER,
        "user.id": MARKER,
    }
    calls = [
        ReportedCall(
            prompt=f"{MARKER} {i}", answer=MARKER, response_model=model, attributes=attributes
        )
        for i, model in enumerate("a" * 60 + "b" * 30)
    ]
    spans = [call.build_span(has_content=call.number % 2) for call in calls]
    spans[0].status.code, spans[0].status.message = spans[0].status.STATUS_CODE_ERROR, MARKER
    records = [record for call in calls for record in call.build_log_records()]
    headers = {
        "authorization": f"Bearer {SECRETS['MODELTAP_HUB_TOKEN']}",
        "content-type": "application/json",
    }
    outputs = {"refusals": b""}
    async with aiohttp.ClientSession(hub.url, headers=headers) as session:
        for path, body in {
            "/v1/traces": encode_otlp_json(build_traces_request(spans)),
            "/v1/logs": encode_otlp_json(build_logs_request(records)),
            "/v1/litellm": json.dumps([call.build_litellm_payload() for call in calls]),
        }.items():
            for data in (
                body,
                body[:-1],
                json.dumps({"resourceSpans": MARKER, "resourceLogs": MARKER}),
            ):
                outputs["refusals"] += await (await session.post(path, data=data)).read()
    await hub.wait_for_metric("modeltap_stream_calls_total", 2 * len(calls) - 1)
    outputs |= {page: (await hub.get(page)).encode() for page in PAGES}
    await hub.stop()
    outputs |= {"logs": hub.log.read_bytes(), "state": _read_state(harness, hub)}
    _check_no_marker("spans and LiteLLM", outputs, {"refusals"})


async def _check_replay(harness: Harness) -> None:
    rows = [
        {
            "time": 1_780_000_000 + 60 * serial,
            "route": CONTROL,
            "request": (numbered := scripted_call.with_serial(serial)).request.decode(),
            "response": b"".join(numbered.response).decode(errors="replace"),
        }
        for serial, scripted_call in enumerate(
            [*generate_swap_calls(harness), *generate_dialect_calls(), *generate_edge_cases()]
        )
    ]
    rows.append({**rows[-1], "error": MARKER})
    rows.append({**rows[-1], "time": MARKER})
    log, report = harness.directory / "calls.jsonl", harness.directory / "report.html"
    log.write_bytes(b"\n".join([b'{"' + MARKER.encode(), *map(encode, rows)]))
    outputs = {}
    for name, flags in ("summary", ["--html", report]), ("json", ["--json"]):
        replay = harness.create_process(f"replay-{name}", "replay", *flags, log, env=SECRETS)
        await replay.spawn_process()
        await replay.wait_for_exit()
        outputs[name] = replay.log.read_bytes()
    _check_no_marker("replay", outputs | {"report": report.read_bytes()}, set())


def _read_state(harness: Harness, command: ModeltapProcess) -> bytes:
    return b"".join(file.read_bytes() for file in (harness.directory / command.log.stem).glob("*"))


def _check_no_marker(mode: str, outputs: dict[str, bytes], without_route: set[str]) -> None:
    for name, output in outputs.items():
        if name not in without_route and CONTROL.encode() not in output:
            raise SystemExit(f"FAIL: {mode}: the control route is missing from {name}")
        if (index := output.lower().find(MARKER.encode())) >= 0:
            raise SystemExit(f"FAIL: {mode}: {name} has {output[max(index - 200, 0) : index + 50]}")
    print(f"ok    {mode}: no marker in {', '.join(outputs)}", flush=True)
