"""Feature extraction, the last stage with access to a call's text."""

import hashlib
import itertools
import secrets
from collections.abc import Callable, Sequence
from functools import lru_cache

from xxhash import xxh3_128_digest

from modeltap.config.phrases import Phrases
from modeltap.features.defects import find_defects
from modeltap.features.inputs import InputsSketcher
from modeltap.features.labels import LabelExtractor
from modeltap.features.language import detect_language
from modeltap.features.setup import SetupSketcher
from modeltap.features.shape import ShapeExtractor
from modeltap.features.sketch import Sketcher
from modeltap.features.structure import decode_documents, extract_structure
from modeltap.features.templates import Message, TemplateSketcher, extract_message
from modeltap.features.token_counts import TokenCountExtractor
from modeltap.features.tokens import Tokenizer
from modeltap.records import Answer, Call, Observation, Reply, Request, Shape, StreamKey
from modeltap.records.call import EMBEDDINGS
from modeltap.records.observation import MAX_REQUEST_ID_CHARS, Label
from modeltap.records.token_counts import TokenCounts

MAX_TOOLS = 4
MAX_CACHED_HASHES = 1024  # settings, JSON paths and labels repeat in most calls
NO_TEXT = 0  # the sentinel hash for operations that return no text

type _Labels = tuple[Label, ...]


def is_embedding(observation: Observation) -> bool:
    return observation.reply is not None and observation.reply.whole == NO_TEXT


class FeatureExtractor:
    def __init__(
        self, key: str, *, phrases: Phrases, environment: str = "", service: str = ""
    ) -> None:
        secret = hashlib.sha256(key.encode(errors="replace")).digest()
        self._keyed_hasher = hashlib.blake2b(key=secret, digest_size=8)
        self._get_keyed_hash = lru_cache(MAX_CACHED_HASHES)(self._compute_keyed_hash)
        self._key_id = f"{self._compute_hash('key'):016x}"
        self._environment, self._service = environment, service
        self._shape_extractor, tokenize = ShapeExtractor(phrases), Tokenizer(secret)
        self._setup_sketcher = SetupSketcher(tokenize, self._compute_hash, phrases)
        self._inputs_sketcher = InputsSketcher(self._compute_hash)
        self._template_sketcher = TemplateSketcher(self._compute_hash("templates", "seed"))
        self._label_extractor = LabelExtractor(self._compute_hash)
        self._sketcher = Sketcher(tokenize)
        self._token_count_extractor = TokenCountExtractor(self._compute_hash)
        self._sender, self._sequence = secrets.token_hex(8), itertools.count()

    def extract_observations(self, calls: Sequence[Call]) -> list[Observation]:
        """Return one observation per call. Its features do not depend on the other calls."""
        # Each stage runs over all calls, so that its code stays in the CPU's caches.
        answered = [call for call in calls if _is_answered(call)]
        contents = zip(self._build_requests(answered), self._build_replies(answered), strict=True)
        token_counts = [*map(self._token_count_extractor.extract_counts, calls)]
        return [
            self._build_observation(call, counts, *(next(contents) if _is_answered(call) else ()))
            for call, counts in zip(calls, token_counts, strict=True)
        ]

    def extract_observation(self, call: Call) -> Observation:
        return self.extract_observations([call])[0]

    def extract_pairs(
        self, calls: Sequence[Call], on_error: Callable[[Exception], None]
    ) -> list[tuple[Call, Observation]]:
        """Pair each call with its observation. A call that raises is reported and omitted."""
        try:
            return [*zip(calls, self.extract_observations(calls), strict=True)]
        except Exception as error:
            if len(calls) == 1:
                on_error(error)
                return []
        return [pair for call in calls for pair in self.extract_pairs([call], on_error)]

    def _build_observation(
        self,
        call: Call,
        token_counts: TokenCounts | None,
        request: Request | None = None,
        reply: Reply | None = None,
    ) -> Observation:
        requested = call.prompt.requested_backend
        return Observation(
            key_id=self._key_id,
            sender=self._sender,
            sequence=next(self._sequence),
            stream=StreamKey(
                environment=call.environment or self._environment,
                service=call.service or self._service,
                upstream=call.server.name,
                model=call.prompt.model,
                route=call.route,
            ),
            time=call.time,
            trace_id=call.trace_id,
            request_id=call.request_id[:MAX_REQUEST_ID_CHARS],
            response_model=call.answer.model,
            fingerprint=call.answer.fingerprint,
            segment=call.segment,
            deployment=call.deployment,
            backend=_format_backend(call.answer),
            requested_backend=self._compute_hash(requested) if requested else 0,
            fell_back=call.fell_back,
            pinned_to=call.pinned_to,
            error=call.error,
            unread=call.unread,
            duration=call.duration,
            time_to_first_chunk=call.time_to_first_chunk,
            output_tokens=call.answer.usage.output,
            token_counts=token_counts,
            stopped_early=_has_stopped_early(call.answer) if call.unread else None,
            request=request,
            reply=reply,
        )

    def _build_requests(self, calls: list[Call]) -> list[Request]:
        messages = [extract_message(call.prompt) for call in calls]
        turns = [call.prompt.last_turn for call in calls]
        turns += [message.text for message in messages if message.had_dates]
        questions = self._sketcher.sketch_questions(
            (turn, [*map(self._compute_hash, _get_boundary_lines(turn))]) for turn in turns
        )
        undated = iter(questions[len(calls) :])
        return [
            self._build_request(
                call, message, question, next(undated) if message.had_dates else b""
            )
            for call, message, question in zip(calls, messages, questions, strict=False)
        ]

    def _build_request(
        self, call: Call, message: Message, question: bytes, undated_question: bytes
    ) -> Request:
        prompt = call.prompt
        turn = self._compute_hash(prompt.conversation or prompt.last_turn)
        previous = prompt.previous_response or prompt.conversation
        previous = previous or (prompt.first_turn if prompt.turns > 1 else "")
        parent = prompt.turns > 1 and self._compute_hash(prompt.first_turn, prompt.previous_turn)
        return Request(
            whole=self._compute_hash(prompt.system, prompt.last_turn),
            turn=turn,
            follows=self._compute_hash(previous) if previous else None,
            setup=self._setup_sketcher(call),
            question=question,
            chars=len(prompt.last_turn),
            language=detect_language(prompt.last_turn),
            link=self._compute_hash(prompt.first_turn, prompt.last_turn),
            parent=parent or None,
            follows_tool=prompt.follows_tool,
            inputs=self._inputs_sketcher(prompt),
            templates=self._template_sketcher(prompt, message),
            undated_question=undated_question,
        )

    def _build_replies(self, calls: list[Call]) -> list[Reply]:
        shapes = [
            self._shape_extractor.extract_shape(call.answer, wants_json=call.prompt.wants_json)
            for call in calls
        ]
        texts = [_join_output_text(call.answer) for call in calls]
        json_features = [*map(self._extract_json_features, calls, shapes, strict=True)]
        structures = [structure for structure, _ in json_features]
        labels = [labels for _, labels in json_features]
        sketches = self._sketcher.sketch_answers(zip(texts, structures, strict=True))
        return [*map(self._build_reply, calls, shapes, texts, sketches, labels, strict=True)]

    def _extract_json_features(self, call: Call, shape: Shape) -> tuple[list[int], _Labels]:
        """Return the path hashes and labels, so that the decoded JSON is freed after each call."""
        documents = decode_documents(call.answer, is_json=shape.json_valid)
        structure = [*map(self._compute_hash, extract_structure(documents))] if documents else []
        return structure, self._label_extractor.extract_labels(call, documents)

    def _build_reply(
        self, call: Call, shape: Shape, text: str, sketch: bytes, labels: _Labels
    ) -> Reply:
        answer, offered_tools = call.answer, call.prompt.tools
        checked_defects, defects = find_defects(call, shape)
        return Reply(
            shape=shape,
            whole=NO_TEXT if call.operation == EMBEDDINGS else self._compute_hash(text),
            id=self._compute_hash(answer.id) if answer.id else None,
            sketch=sketch,
            # A tool name that the request did not declare is model output, so it is excluded.
            tools=tuple(
                c.name
                for c in answer.tool_calls[:MAX_TOOLS]
                if f'"{c.name}"'.encode() in offered_tools
            ),
            labels=labels,
            checked_defects=checked_defects,
            defects=defects,
        )

    def _compute_hash(self, *parts: str | bytes) -> int:
        """xxHash compresses long input cheaply, and keyed BLAKE2 makes the result secret."""
        return self._get_keyed_hash(b"".join(map(_compute_digest, parts)))

    def _compute_keyed_hash(self, digests: bytes) -> int:
        hasher = self._keyed_hasher.copy()
        hasher.update(digests)
        return int.from_bytes(hasher.digest()) >> 1


def _compute_digest(part: str | bytes) -> bytes:
    return xxh3_128_digest(part.encode(errors="replace") if isinstance(part, str) else part)


def _is_answered(call: Call) -> bool:
    return not (call.error or call.unread)


def _get_boundary_lines(turn: str) -> tuple[str, ...]:
    """A template in the user's turn usually precedes or follows the variable text."""
    first_line, newline, rest = turn.strip().partition("\n")
    return (first_line, rest.rpartition("\n")[2]) if newline else ()


def _join_output_text(answer: Answer) -> str:
    return answer.text + "".join([f"{call.name}({call.arguments})" for call in answer.tool_calls])


def _has_stopped_early(answer: Answer) -> bool | None:
    return answer.truncated or answer.refused if answer.finish_reasons else None


def _format_backend(answer: Answer) -> str:
    names, values = (
        ("host", "tier", "speed", "region"),
        (answer.host, answer.service_tier, answer.speed, answer.region),
    )
    return ", ".join(
        [f"{name}={value}" for name, value in zip(names, values, strict=True) if value]
    )
