from yarl import URL

from modeltap.evals.jobs import build_environment
from tests.support.llm import MockLlm
from tests.support.wire import wait_until


async def test_sidecar_runs_suite_in_subprocess_with_suite_key(
    start_sidecar, tmp_path, monkeypatch
):
    monkeypatch.setenv("CANARY_KEY", "its-own-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "the-applications")
    with MockLlm("A private answer.") as llm:
        cases = [{"id": "a", "prompt": "A private prompt"}]
        suite = llm.write_suite(tmp_path / "<b>", cases, key_env="CANARY_KEY")
        sidecar = await start_sidecar(llm.url, canaries=(suite,))

        async def get_baseline():
            return (await sidecar.request_admin("GET /api/canaries")).json()[0]["baseline"]

        baseline = await wait_until(get_baseline)
    (request,) = llm.requests
    assert request.headers["authorization"] == "Bearer its-own-key"
    assert "openai-organization" not in request.headers
    assert await sidecar.get_metric_total("modeltap_canary_runs_total", canary="<b>") == 1
    assert await sidecar.get_streams() == []
    page = (await sidecar.request_admin("GET /")).body.decode()
    assert baseline in page
    assert "&lt;b&gt;" in page
    assert "private" not in page
    assert (await sidecar.request_admin("POST /api/canaries/%3Cb%3E/accept")).status == 200
    assert (await sidecar.request_admin("POST /api/canaries/other/accept")).status == 404


def test_job_environment_excludes_tokens_and_relay_proxy():
    inherited = {"MY_KEY": "k", "http_proxy": "proxy.test:8787", "NO_PROXY": ".svc", "PATH": "/bin"}
    dropped = {
        "HTTPS_PROXY": "http://localhost:8787",
        "OPENAI_BASE_URL": "http://127.0.0.1:8787/openai/v1",
        "ANTHROPIC_AUTH_TOKEN": "t",
        "MODELTAP_ADMIN_TOKEN": "t",
    }
    actual = build_environment(inherited | dropped, "MY_KEY", URL("http://127.0.0.1:8787"))
    assert actual == inherited | {"OPENBLAS_NUM_THREADS": "1"}
