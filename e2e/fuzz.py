"""Fuzz the parsers with AFL++: `make e2e-fuzz`, for FUZZ_SECONDS (60) on each target.

Inputs are framed here, so that mutations get past checksums, masks and base64. An input that
raises, hangs or exceeds the memory limit is saved in .cache/fuzz/TARGET/findings/, and
`python -m e2e.fuzz TARGET FILE` reproduces it.
"""

import os
import re
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec import msgpack
lazy import afl

from e2e.components import check_condition, create_output_directory, install_debian_program
from modeltap.config.phrases import Phrases
from modeltap.dialects.lenient import Wire
from modeltap.features import FeatureExtractor
from tests.dialects import samples
from tests.dialects.bodies import COMPRESSORS, encode_json, parse_call
from tests.receivers.hub.test_any_bytes import process_body
from tests.receivers.proxy.sockets import (
    FULL_SESSION,
    encode_events,
    encode_frames,
    parse_calls,
    strip_timing,
)
from tests.replay.test_any_bytes import (
    CHAT,
    ENCODED_LOGS,
    REQUEST,
    SPANS,
    build_body_record,
    build_export,
    read_log,
)
from tests.support.observations import build_observation

PYTHON_AFL = "python-afl==0.7.3"  # needs a C compiler, so it is not in the `e2e` group
SEPARATOR = b"\x1e"
MEMORY_LIMIT_BYTES = 1 << 30
INPUTS_PER_FORK = 1000
AFL_ENVIRONMENT = {
    "AFL_NO_UI": "1",
    "AFL_NO_AFFINITY": "1",
    "AFL_SKIP_CPUFREQ": "1",
    "AFL_FORKSRV_INIT_TMOUT": "120000",  # milliseconds, for the imports
    # An exception raises SIGUSR1, which dumps no core, so core_pattern does not matter.
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
    "OPENBLAS_NUM_THREADS": "1",  # each BLAS thread reserves memory
}

type Target = tuple[Callable[[bytes], object], list[bytes]]  # the test function and its seeds


def main() -> None:
    install_debian_program("afl-fuzz", "afl++")
    uv, fuzzer = (Path(sys.executable).with_name(name) for name in ("uv", "py-afl-fuzz"))
    subprocess.run([uv, "pip", "install", "-q", "--python", sys.executable, PYTHON_AFL], check=True)
    seconds = int(os.environ.get("FUZZ_SECONDS", "60"))
    for name, build_target in TARGETS.items():
        directory = create_output_directory(f"fuzz/{name}")
        (corpus := directory / "corpus").mkdir()
        for index, seed in enumerate(build_target()[1]):
            (corpus / str(index)).write_bytes(seed)
        (dictionary := directory / "dictionary").write_text("\n".join(_build_dictionary()))
        findings, log = directory / "findings", directory / "log"
        command = [fuzzer, "-i", corpus, "-x", dictionary, "-o", findings, "-V", str(seconds)]
        command += ["-t", "20000", "--", sys.executable, "-m", "e2e.fuzz", name]
        with log.open("w") as output:
            result = subprocess.run(
                command, stdout=output, stderr=output, env=os.environ | AFL_ENVIRONMENT
            )
        if result.returncode:
            raise SystemExit(
                f"FAIL: afl-fuzz exited with {result.returncode}:\n{log.read_text()[-2000:]}"
            )
        stats = dict(re.findall(r"(\w+) +: (.*)", (findings / "default/fuzzer_stats").read_text()))
        check_condition(
            stats["saved_crashes"] == stats["saved_hangs"] == "0",
            f"{name}: {stats['execs_done']} inputs, no exception or hang (see {findings})",
        )


def run_target(name: str, input_path: str = "") -> None:
    """Test the file `input_path`, or without it each input that afl-fuzz writes to stdin."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    test_input, seeds = TARGETS[name]()
    if input_path:
        test_input(Path(input_path).read_bytes())
        return
    # AFL++ would skip a failing seed. This also resolves lazy imports before the fork.
    for seed in seeds:
        test_input(seed)
    while afl.loop(INPUTS_PER_FORK):
        sys.stdin.buffer.raw.seek(0)
        test_input(sys.stdin.buffer.raw.readall())
    os._exit(0)  # skips interpreter shutdown, which is slow and would count as coverage


def build_bodies_target() -> Target:
    """Input: a byte each for the API, framing and encoding, then the request and the events."""

    all_samples, embeddings = samples.build_samples().values(), samples.build_embedding_responses()
    paths = sorted({sample.path for sample in all_samples} | {*embeddings})
    framings = {lambda *events: SEPARATOR.join(events): "application/json", **samples.CONTENT_TYPES}
    framings = [
        *framings.items(),
        (lambda *events: b"".join(map(samples.encode_frame, events)), ""),
    ]
    framings = [
        (framing, label) for framing, label in framings if framing != samples.encode_named_frames
    ]
    encodings = ["identity", *(name for name, _ in COMPRESSORS)]
    extractor = FeatureExtractor("key", phrases=Phrases())

    def test_input(data: bytes) -> None:
        if len(data) > 3:
            path, (framing, label) = paths[data[0] % len(paths)], framings[data[1] % len(framings)]
            request, *events = data[3:].split(SEPARATOR)
            body, encoding = framing(*events), encodings[data[2] % len(encodings)]
            headers = {"content-type": label, "content-encoding": encoding}
            parsed_call = parse_call(path, body, request=request, headers=headers)
            assert parsed_call == parse_call(
                path, _split_in_half(body), request=request, headers=headers, arrivals=[0, 0]
            )
            msgpack.encode([parsed_call, extractor.extract_observation(parsed_call)])

    def build_seed(path: str, framing: int, encoding: int, *parts: object) -> bytes:
        return bytes([paths.index(path), framing, encoding]) + SEPARATOR.join(
            map(encode_json, parts)
        )

    seeds = [build_seed(path, 0, 0, {}, document) for path, document in embeddings.items()]
    for sample in all_samples:
        path, request, stream = sample.path, sample.request, sample.build_response(True)[2]
        seeds += [build_seed(path, 0, 0, request, body) for body in (sample.document, stream)]
        seeds += [build_seed(path, n, 0, request, *sample.events) for n in range(1, len(framings))]
    for number, (_, compress) in enumerate(COMPRESSORS, 1):
        seeds.append(build_seed(path, 0, number, request, compress(stream)))
    return test_input, seeds


def build_sockets_target() -> Target:
    """Input: a framing byte (none, plain, compressed), then messages prefixed by their sender."""

    def test_input(data: bytes) -> None:
        reads = [(bool(part[0] % 2), part[1:]) for part in data[1:].split(SEPARATOR) if part]
        if reads and (framing := data[0] % 3):
            reads = list(encode_frames(reads, compressed=framing == 2))
        calls = parse_calls(reads)
        split = parse_calls(
            (from_client, half) for from_client, read in reads for half in _split_in_half(read)
        )
        assert strip_timing(calls) == strip_timing(split)
        msgpack.encode(calls)

    def build_seed(framing: int, reads: list[tuple[bool, bytes]]) -> bytes:
        return bytes([framing]) + SEPARATOR.join(
            bytes([from_client]) + read for from_client, read in reads
        )

    texts = encode_events(FULL_SESSION)
    raw = [build_seed(0, list(encode_frames(texts, compressed))) for compressed in (False, True)]
    return test_input, [*raw, build_seed(1, texts), build_seed(2, texts)]


def build_observations_target() -> Target:
    """Input: one observation record, as a hub receives it."""

    return process_body, [msgpack.encode(build_observation(error=error)) for error in ("", "500")]


def build_logs_target() -> Target:
    """Input: one log file, as `replay` reads it."""

    return read_log, [
        *ENCODED_LOGS,
        encode_json(build_body_record(REQUEST, CHAT)),
        *(encode_json(build_export(span)) for span in SPANS),
    ]


TARGETS = {
    "bodies": build_bodies_target,
    "sockets": build_sockets_target,
    "observations": build_observations_target,
    "logs": build_logs_target,
}


def _split_in_half(data: bytes) -> list[bytes]:
    return [data[: len(data) // 2], data[len(data) // 2 :]]


def _build_dictionary() -> list[str]:
    """The JSON decoder is not instrumented, so the fuzzer cannot discover the field names."""

    struct_types, names = [Wire], set()
    for struct_type in struct_types:
        struct_types += struct_type.__subclasses__()
        names.update(struct_type.__struct_encode_fields__)
    values = "null", "1e999", "NaN", "[]", "{}", "true", r"\\ud800"
    members = (rf"\"{name}\":{value}," for name in sorted(names) for value in ("{}", "[{}]", "1"))
    return [f'"{word}"' for word in (*sorted(names), *values, *members)]


if __name__ == "__main__":
    run_target(*sys.argv[1:]) if sys.argv[1:] else main()
