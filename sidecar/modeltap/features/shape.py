"""Extract an answer's `Shape`: counts that a person can verify by reading it.

This runs on every call, so each step is one pass in C or Rust. Patterns start with a literal, which
`re` finds quickly, and that is why lines are found by a leading newline and not by `^`.
"""

import re
import string

import msgspec

from modeltap.config.phrases import Phrases
from modeltap.features.phrases import BUILT_IN, PhraseFinder, fold_text
from modeltap.features.refusal import RefusalClassifier
from modeltap.records import Answer, Shape
from modeltap.util.json_depth import check_json_depth

# Bounds the time per answer. Only the length and JSON validity use the full text.
MAX_SCANNED_CHARS = 8_000

# An opening fence, the block's lines, and the closing fence unless the answer is truncated.
_CODE_BLOCK = re.compile(r"\n[ \t]*(`{3,}(?=[^`\n]*$)|~{3,}).*(?:\n(?![ \t]*\1).*)*(?:\n.*)?", re.M)
# A heading or list marker, with its numbering: "## 2. ", "- ", "**3) ", "Step 4".
_NUMBERING = r"\*{0,2}(?:\d{1,3}(?:[.)](?![0-9a-z])|、)|step \d{1,2}\b[.:]?)"
_LINE_MARKER = re.compile(
    rf"\n[ \t]*(?=[-*+•#\ds])(?:(?:(#)#{{0,5}}|[-*+•](?! [-*] )) (?:{_NUMBERING})?|{_NUMBERING})"
)
_BOLD = re.compile(r"\*\*[^\s*][^*\n]*\*\*")
_TABLE_RULE = re.compile(r"\n(?=.*\|)(?=.*-)[ |:-]+\r?$", re.M)

_WORDED_LINE = re.compile(r"\n[^\w\n]*\w")
# A period followed by more text on its line, unless it ends an initial or common abbreviation.
_INNER_TERMINATOR = re.compile(
    r"""\.(?=["'”)*]* +[^\w\n.]{0,4}\w)(?<![ .\n][a-z]\.)(?<!\b(?:mr|ms|dr|st|vs)\.)(?<!\bmrs\.)"""
)
_INNER_WIDE_TERMINATOR = re.compile(r"。(?=[ 「（*]*\w)")

# Digits become "0", Latin letters "a" and all else a space, so a number always starts with " 0".
_CHARACTER_CLASSES = bytes(
    ord("0" if char in string.digits else "a" if char in string.ascii_letters else " ")
    for char in map(chr, range(256))
)
# The prefix of the first sentence that counts as its opening.
_FIRST_WORDS = re.compile(r"[^.!?。\n]{0,40}")

_JSON_START = re.compile(r"""\{\s*(?:["'}]|$)|\[\s*(?:[{"]|\]$|[-\d.]+\s*(?:,|\]$))""")
_JSON_FENCE = "```json"
_check_json = msgspec.json.Decoder(msgspec.Raw).decode  # builds no objects


class ShapeExtractor:
    def __init__(self, extra_phrases: Phrases) -> None:
        self._style_phrases = PhraseFinder(
            BUILT_IN.hedges + extra_phrases.hedges,
            BUILT_IN.disclaimers + extra_phrases.disclaimers,
            BUILT_IN.apologies + extra_phrases.apologies,
        )
        self._preambles = PhraseFinder(BUILT_IN.preambles + extra_phrases.preambles)
        self._refusals = RefusalClassifier(BUILT_IN.refusals + extra_phrases.refusals)

    def extract_shape(self, answer: Answer, *, wants_json: bool) -> Shape:
        text = answer.text.strip()
        prose, code_blocks = _strip_code_blocks("\n" + fold_text(text[:MAX_SCANNED_CHARS]))
        segments = _LINE_MARKER.split(prose)
        markers, words = segments[1::2], "\n".join(segments[::2])
        headings = markers.count("#")

        opening = words.lstrip(" \t\r\n*_")
        hedges, disclaimers, apologies = style_spans = self._style_phrases.find_spans(opening)
        refusal = answer.refused or self._refusals.is_refusal(prose.lstrip())
        # A tool call or a provider's refusal is a valid substitute for the requested JSON.
        is_json_exempt = answer.refused or (bool(answer.tool_calls) and not text)
        json = None if is_json_exempt else _extract_json_candidate(text, wants_json)

        return Shape(
            chars=len(answer.text),
            sentences=_count_sentences(words),
            hedges=len(hedges),
            disclaimers=len(disclaimers),
            apologies=len(apologies),
            refusal=refusal,
            figure=b" 0" in words.encode(errors="replace").translate(_CHARACTER_CLASSES),
            direct=bool(text) and not refusal and self._has_direct_opening(opening, style_spans),
            headings=headings,
            list_items=len(markers) - headings,
            bold=len(_BOLD.findall(prose)) if "*" in prose else 0,
            code_blocks=code_blocks,
            tables=len(_TABLE_RULE.findall(prose)) if "|" in prose else 0,
            json_expected=json is not None,
            json_valid=json is not None and _is_json(json),
            tool_calls=len(answer.tool_calls),
            truncated=answer.truncated,
        )

    def _has_direct_opening(self, opening: str, style_spans: list[list[tuple[int, int]]]) -> bool:
        for spans in style_spans:
            if spans and _FIRST_WORDS.fullmatch(opening, 0, spans[0][0]):
                return False
        return not self._preambles.matches_prefix(opening)


def _strip_code_blocks(text: str) -> tuple[str, int]:
    if "`" in text or "~" in text:
        return _CODE_BLOCK.subn("\n", text)
    return text, 0


def _count_sentences(words: str) -> int:
    """A line's last sentence needs no terminator, so headings and list items count too."""
    words = words.replace("!", ".").replace("?", ".")
    count = len(_WORDED_LINE.findall(words)) + len(_INNER_TERMINATOR.findall(words))
    if not words.isascii():
        for terminator in "！？؟।":
            words = words.replace(terminator, "。")
        count += len(_INNER_WIDE_TERMINATOR.findall(words))
    return count


def _extract_json_candidate(text: str, wants_json: bool) -> str | None:
    """Return the text that is expected to be valid JSON, or None."""
    if wants_json:
        return text  # including any fence, which would also break the application's parser
    if text.startswith(_JSON_FENCE):
        fenced, _, trailing = text.removeprefix(_JSON_FENCE).partition("\n```")
        return fenced if fenced[:1].isspace() and not trailing else None
    return text if _JSON_START.match(text) else None


def _is_json(text: str) -> bool:
    try:
        _check_json(check_json_depth(text))
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return False
    return True
