"""`make e2e-image`: buildah builds the Dockerfile, and the image relays a call. Needs root."""

import json
import re
import shutil
import ssl
import subprocess
import threading
import time
import urllib.request
from collections.abc import Generator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

from e2e.components import (
    CACHE,
    ROOT,
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    install_conda_package,
    install_debian_program,
    run_process,
    wait_until,
)

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
ANSWER = json.dumps({"object": "chat.completion", "model": "m-1", "choices": [CHOICE]}).encode()
INVENTORY = """
import importlib.metadata as m, importlib.util as u, json, os, pathlib, sys
sources = pathlib.Path(sys.prefix, "lib").rglob("*.py")
print(json.dumps({
    "user": os.getuid(),
    "versions": {d.name: d.version for d in m.distributions()},
    "uncompiled": [str(s) for s in sources if not os.path.exists(u.cache_from_source(s))],
    "writable": os.access(sys.prefix, os.W_OK),
}))
"""


class Provider(BaseHTTPRequestHandler):
    keys: ClassVar[set[str | None]] = set()  # every `Authorization` header received

    def do_POST(self) -> None:
        self.keys.add(self.headers["Authorization"])
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_provider() -> Generator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def send_chat_request(base_url: str) -> bytes:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{base_url}/chat/completions", body, headers)
    with urllib.request.urlopen(request, timeout=10) as response:
        return bytes(response.read())


def build_base_root() -> Path:
    """Build a Debian root with Python 3.15 in /usr/local, so that no image registry is needed."""
    root = CACHE / "debian-13-python-3.15"
    if not root.exists():
        partial = create_output_directory("debian.partial")
        options = ["--variant=minbase", "--include=ca-certificates"]
        debootstrap = install_debian_program("debootstrap", "debootstrap")
        subprocess.run([debootstrap, *options, "trixie", partial], check=True)
        shutil.rmtree(prefix := partial / "usr/local")
        install_conda_package(
            "python=3.15", prefix, "--always-copy", "--relocate-prefix=/usr/local"
        )
        partial.rename(root)
    return root


def main() -> None:
    directory = create_output_directory("e2e-image")
    install_debian_program("crun", "crun")
    command = [install_debian_program("buildah", "buildah"), "--storage-driver=vfs"]
    command += [f"--root={directory}/storage", f"--runroot={directory}/run"]

    def run_buildah(*arguments: object) -> str:
        return subprocess.check_output([*command, *map(str, arguments)], text=True).strip()

    base = run_buildah("from", "scratch")
    run_buildah("add", "--quiet", base, build_base_root(), "/")
    run_buildah("commit", "--quiet", "--rm", base, "base")
    trusted = f"--volume={ssl.get_default_verify_paths().cafile or BUNDLE}:{BUNDLE}:ro"
    options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", trusted]
    run_buildah("bud", "--quiet", *options, "--tag=modeltap", ROOT)
    config = json.loads(run_buildah("inspect", "--type=image", "modeltap"))["OCIv1"]["config"]
    container = run_buildah("from", "--pull-never", "modeltap")
    run = ["run", "--isolation=chroot", container, "--"]

    inventory = json.loads(run_buildah(*run, "python", "-c", INVENTORY))
    check_condition(inventory["user"] == 65532, "the image runs as user 65532")
    check_condition(not inventory["writable"], "that user cannot modify the code")
    check_condition(not inventory["uncompiled"], "every module has its bytecode")
    locked = set(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "intercept.lock").read_text(), re.M))
    installed = {
        (re.sub(r"[_.]", "-", name.lower()), v) for name, v in inventory["versions"].items()
    }
    unlocked = [name for name, _ in installed - locked]
    check_condition(
        unlocked == ["modeltap"], f"its {len(installed) - 1} dependencies have locked versions"
    )
    check_condition("pytest" not in inventory["versions"], "it has no development tools")
    megabytes = run_buildah(*run, "du", "-sm", "/opt/modeltap").split()[0]
    print(f"      modeltap adds {megabytes} MB to the base")

    port, admin_port = find_free_port(), find_free_port()
    admin = f"http://127.0.0.1:{admin_port}"
    with serve_provider() as upstream:
        serve = [*command, *run, *config["Entrypoint"], *config["Cmd"], "--upstream", upstream]
        serve += ["--port", port, "--admin-port", admin_port]
        started = time.monotonic()
        with run_process(serve, directory / "modeltap.log", f"{admin}/readyz"):
            print(f"      ready after {time.monotonic() - started:.1f} s")
            check_condition(
                send_chat_request(f"http://127.0.0.1:{port}/v1") == ANSWER,
                "it relays a call untouched",
            )
            streams = wait_until("a stream", lambda: json.loads(fetch_text(f"{admin}/api/streams")))
            check_condition(streams[0]["calls"] == 1, "and analyses it")
        with run_process([*serve, "--intercept"], directory / "intercept.log", f"{admin}/readyz"):
            ca = run_buildah(*run, "cat", "/var/lib/modeltap/trust/ca.pem")
            check_condition(
                "BEGIN CERTIFICATE" in ca, "with --intercept it starts and creates its CA"
            )
        # Dummy credentials, so that botocore does not query the metadata service.
        keys = ["--env=AWS_ACCESS_KEY_ID=id", "--env=AWS_SECRET_ACCESS_KEY=secret"]
        keys.append("--env=AWS_EC2_METADATA_DISABLED=true")
        signing = [*command, run[0], *keys, *serve[len(command) + 1 :], "--sign-aws"]
        with run_process(signing, directory / "aws.log", f"{admin}/readyz"):
            check_condition("botocore" in inventory["versions"], "with --sign-aws it starts too")
    run_buildah("rm", container)
    run_buildah("rmi", "--all")


if __name__ == "__main__":
    main()
