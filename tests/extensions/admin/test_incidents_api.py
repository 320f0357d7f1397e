"""The incident routes of the admin API."""

import pytest

from tests.support.calls import establish_baseline, swap_model

TOKEN = "a-token-of-some-length"


@pytest.fixture
async def finding(sidecar, upstream):
    await establish_baseline(sidecar, upstream)
    return await swap_model(sidecar, upstream)


async def test_timeline_records_who_did_what(sidecar, finding):
    path, alias = f"/api/incidents/{finding['incident']}", finding["model"]
    note = {"text": "<b>asked</b>", "link": "https://tickets.example/7"}
    for method, target, fields in [
        ("POST", f"{path}/acknowledge", {}),
        ("POST", f"{path}/acknowledge", {}),
        ("POST", f"{path}/notes", note),
        ("POST", "/api/pins", {"alias": "other", "snapshot": "other-1"}),
        ("POST", "/api/pins", {"alias": alias, "snapshot": "old", "upstream": "127.0.0.1"}),
        ("DELETE", f"/api/pins/{alias}", {}),
        ("POST", f"/api/findings/{finding['id']}/accept", {}),
        ("POST", f"/api/findings/{finding['id']}/undo-accept", {}),
    ]:
        assert (await sidecar.send_json(method, target, actor="on-call", **fields))[0] == 200
    incident = (await sidecar.request_admin(f"GET {path}")).json()
    assert [(entry["action"], entry["actor"]) for entry in incident["timeline"]] == [
        ("opened", ""),
        *((action, "on-call") for action in ["acknowledged", "noted", "pinned", "unpinned"]),
        *[("accepted", "on-call"), ("closed", ""), ("accept_undone", "on-call"), ("reopened", "")],
    ]
    assert note.items() <= incident["timeline"][2].items()
    assert [member["status"] for member in incident["findings"]] == ["open"]
    [summary] = (await sidecar.request_admin("GET /api/incidents")).json()
    assert summary.items() <= incident.items()


async def test_bad_requests_get_an_error_and_change_nothing(sidecar, finding):
    path = f"/api/incidents/{finding['incident']}"
    links = ["javascript:alert(1)", "//a.example", "https://", "https://a.example/\n", "ftp://a"]
    for status, target, fields in [
        *((400, f"{path}/notes", {"link": link}) for link in links),
        (400, f"{path}/notes", {"text": " "}),
        (400, f"{path}/notes", {"text": "x" * 2001}),
        (413, f"{path}/notes", {"text": "x" * 40_000}),
        (400, f"{path}/acknowledge", {"actor": "x" * 101}),
        (404, "/api/incidents/unknown/acknowledge", {}),
        (404, "/api/findings/unknown/undo-accept", {}),
        (409, f"/api/findings/{finding['id']}/undo-accept", {}),
        (400, "/api/pins", {"alias": "a", "snapshot": "a"}),
        (400, "/api/pins", {"alias": "a", "snapshot": "b", "retires": "2020-01-01"}),
    ]:
        actual_status, body = await sidecar.send_json("POST", target, **fields)
        assert (actual_status, bool(body["error"])) == (status, True)
    assert len((await sidecar.request_admin(f"GET {path}")).json()["timeline"]) == 1
    assert (await sidecar.request_admin("GET /api/incidents/%ff%00\xff")).status in {400, 404}
    assert (await sidecar.request_admin("GET /api/pins")).json() == []


async def test_changes_require_the_admin_token(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url, admin_token=TOKEN)
    for line in [
        "POST /api/incidents/a/acknowledge",
        "POST /api/incidents/a/notes",
        "POST /api/findings/a/undo-accept",
        "POST /api/pins",
        "DELETE /api/pins/a",
    ]:
        assert (await sidecar.request_admin(line)).status == 403
        reply = await sidecar.request_admin(line, f"Authorization: Bearer {TOKEN}")
        assert reply.status in {400, 404}
