"""A mock of the Anthropic and OpenAI APIs, served on loopback from background threads.

with MockLlm() as llm:
    llm.answer = lambda request: f"You said {request.prompt}"
    llm.script = [MockError(429, headers={"retry-after": "0"}), MockAnswer(tool="search")]
    path = llm.write_suite(tmp_path, [{"id": "a", "prompt": "Hi"}])
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml


@dataclass
class RecordedRequest:
    path: str
    headers: dict  # by lower-case name
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass
class MockAnswer:
    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    model: str | None = None  # by default, the server's
    usage: tuple | None = (10, 5)  # input and output tokens


@dataclass
class MockError:
    status: int  # 0 closes the connection without a response
    message: str = "it failed"
    headers: dict = field(default_factory=dict)
    body: bytes | None = None  # replaces the JSON error body


class MockLlm:
    """A reply is a str, `MockAnswer`, `MockError`, or a function of a `RecordedRequest`."""

    def __init__(self, answer="Hello.", model="m-1", fingerprint="fp-1"):
        self.answer = answer
        self.script = []  # consumed in order, one per call, before `answer`
        self.model, self.fingerprint = model, fingerprint
        self.requests = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.llm = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def get_endpoint(self, api="openai"):
        return f"{self.url}/v1" if api == "openai" else self.url

    def write_suite(self, directory, cases, api="openai", limits=None, **overrides):
        """Write suite.yaml for the model "alias", with no rate limit and no key."""
        suite = {"api": api, "endpoint": self.get_endpoint(api), "model": "alias", "cases": cases}
        suite["limits"] = {"per_minute": 10**9, **(limits or {})}
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "suite.yaml").write_text(yaml.safe_dump(suite | overrides, sort_keys=False))
        return directory / "suite.yaml"

    def build_response(self, request):
        with self._lock:
            self.requests.append(request)
            headers = {"x-request-id": f"req-{len(self.requests)}"}
            reply = self.script.pop(0) if self.script else self.answer
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, MockError):
            error = {"type": "error", "error": {"type": "error", "message": reply.message}}
            body = json.dumps(error).encode() if reply.body is None else reply.body
            return reply.status, headers | reply.headers, body
        answer = MockAnswer(reply) if isinstance(reply, str) else reply
        document = (
            _build_message(answer)
            if request.path.endswith("/messages")
            else self._build_completion(answer)
        )
        document["model"] = self.model if answer.model is None else answer.model
        return 200, headers, json.dumps(document).encode()

    def _build_completion(self, answer):
        message = {"role": "assistant", "content": answer.text}
        if answer.tool:
            function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
            message["tool_calls"] = [{"id": "call-1", "type": "function", "function": function}]
        reason = "tool_calls" if answer.tool else "stop"
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "system_fingerprint": self.fingerprint,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": answer.usage
            and {"prompt_tokens": answer.usage[0], "completion_tokens": answer.usage[1]},
        }


def _build_message(answer):
    content = [{"type": "text", "text": answer.text}] if answer.text else []
    if answer.tool:
        content.append(
            {"type": "tool_use", "id": "t1", "name": answer.tool, "input": answer.arguments}
        )
    return {
        "id": "msg-1",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if answer.tool else "end_turn",
        "usage": answer.usage
        and {"input_tokens": answer.usage[0], "output_tokens": answer.usage[1]},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client disconnected
            super().handle()

    def do_POST(self):
        length = int(self.headers["content-length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionResetError
        body = json.loads(content)
        request = RecordedRequest(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        status, headers, content = self.server.llm.build_response(request)
        if not status:
            self.close_connection = True
            return
        self.send_response(status)
        default_headers = {"content-type": "application/json", "content-length": len(content)}
        for name, value in (default_headers | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
