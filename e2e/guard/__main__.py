"""`make e2e-guard`: the guard through the real SDKs, and then a real local judge.

`python -m e2e.guard --scripted` skips the real judge, which takes minutes.
"""

import ssl
import sys

import anthropic
import trustme
from yarl import URL

from e2e import guard_judge, smollm
from e2e.components import (
    INTERCEPT_MODELTAP,
    check_condition,
    create_output_directory,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.guard import enforce_mode, observe_mode
from e2e.guard.enforce_mode import BAD_ANSWER, NON_STREAMING, PROMPT, ROUTES
from e2e.guard.harness import MARKER, Harness
from e2e.observability import run_prometheus
from tests.extensions.guard.provider import Provider


def check_interception(harness: Harness) -> None:
    """Check a correction and a pin through `--intercept`."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(roots := harness.directory / "roots.pem")
    (pins := harness.directory / "pins.yaml").write_text("alias: m-0\n")
    harness.reset()
    harness.judge.set_scores_for("Roadmap", drift=0.4)
    with Provider(BAD_ANSWER, tls=tls) as provider:
        url = f"https://localhost:{URL(provider.url).port}"
        settings = {"upstream": url, "ca_file": str(roots), "pins_file": str(pins)}
        command = (INTERCEPT_MODELTAP,)
        with harness.run_sidecar(
            "intercept", ROUTES, command=command, intercept=True, **settings
        ) as sidecar:
            trust = ssl.create_default_context(
                cafile=harness.directory / "intercept/state/trust/ca.pem"
            )
            http = anthropic.DefaultHttpxClient(proxy=sidecar.url, verify=trust)
            client = anthropic.Anthropic(base_url=url, api_key=MARKER, http_client=http)
            request = {
                "model": "alias",
                "max_tokens": 9,
                "messages": [{"role": "user", "content": PROMPT}],
            }
            with client.messages.stream(
                **request, extra_headers={"x-modeltap-route": "billing"}
            ) as response:
                text = response.get_final_text()
    check_condition(text == "Corrected in layer 2.", "an intercepted call is corrected")
    check_condition(provider.requests[0].model == "m-0", "  and its pin is applied")


def check_with_hub(harness: Harness) -> None:
    port, admin_port = find_free_port(), find_free_port()
    hub = [sys.executable, "-m", "modeltap", "hub", "--state-dir", harness.directory / "hub"]
    hub += ["--port", port, "--grpc-port", 0, "--admin-port", admin_port]
    settings = {"hub": f"http://127.0.0.1:{port}", "key": "a-key-of-some-length"}
    harness.reset(BAD_ANSWER)
    harness.judge.set_scores_for("Roadmap", drift=0.4)
    with (
        run_process(hub, harness.directory / "hub.log", f"http://127.0.0.1:{admin_port}/readyz"),
        harness.run_sidecar("sidecar", ROUTES, **settings) as sidecar,
    ):
        response = sidecar.send_request(NON_STREAMING, PROMPT, route="billing")
        reviews = wait_until("a review", lambda: sidecar.get("guard/reviews"))
    check_condition(
        response.get_guard_header("answer") == reviews[0]["answer"] == "corrected",
        "a sidecar with a hub runs the guard",
    )


def check_no_leaks(harness: Harness) -> None:
    outputs = {path: path.read_bytes() for path in harness.directory.rglob("*") if path.is_file()}
    names = {path.name for path in outputs}
    check_condition(
        {"modeltap.db", "serve.log", "shown-"} <= names and harness.events,
        "the outputs to search exist",
    )
    outputs["spans and events"] = b"".join(harness.exported)
    leaks = [str(name) for name, content in outputs.items() if MARKER.encode() in content]
    check_condition(not leaks, f"no marker is in any of {len(outputs)} outputs {leaks or ''}")
    check_condition(
        not any(b"Traceback" in content for content in outputs.values()), "  and no traceback"
    )


def main() -> None:
    with Harness(create_output_directory("e2e-guard")) as harness:
        with harness.run_sidecar("enforcing", ROUTES) as sidecar:
            enforce_mode.check_each_guard_check(harness, sidecar)
            enforce_mode.check_correction_layers(harness, sidecar)
        with (
            harness.run_sidecar(
                "observing", ROUTES | observe_mode.ROUTES, judge={"timeout": 1}
            ) as sidecar,
            run_prometheus(harness.directory, [URL(sidecar.admin).port]) as metrics,
        ):
            wait_until("a scrape", lambda: metrics.query("modeltap_guard_verdicts_total"))
            observe_mode.check_billing_conversation(harness, sidecar)
            observe_mode.check_sampling(harness, sidecar)
            enforce_mode.check_judge_failures(harness, sidecar)
            observe_mode.check_queries(metrics)
        for run_scenario in (
            enforce_mode.check_unreachable_judge,
            enforce_mode.check_budgets,
            check_interception,
            check_with_hub,
            check_no_leaks,
        ):
            run_scenario(harness)
        observe_mode.check_review_page(harness)
    if "--scripted" not in sys.argv:
        guard_judge.main(smollm.SMALL, "Q4_0")  # the fastest, since accuracy is not checked


if __name__ == "__main__":
    main()
