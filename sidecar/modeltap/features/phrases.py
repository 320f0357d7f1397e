"""The built-in phrases that indicate an answer's style, and a phrase matcher."""

import re
from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation

from modeltap.config.phrases import Phrases


def _split_phrases(phrases: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in phrases.split(";"))


BUILT_IN = Phrases(
    # Not "may" alone: dates would raise every model's hedge rate for one month each year.
    hedges=_split_phrases("""
        perhaps; maybe; possibly; probably; presumably; arguably; apparently; potentially; likely;
        unlikely; might; it may; this may; that may; which may; you may; they may; there may;
        may be; may not; may have; may also; may vary; may differ; may need; may help; may require;
        could be; can vary; it depends; it seems; seems to; appears to; it appears; tend to;
        tends to; generally; typically; usually; in general; in some cases; in most cases;
        to some extent; somewhat; roughly; approximately; not necessarily; i think; i believe;
        i guess; i suspect; i'm not sure; i am not sure; i'm not certain; i am not certain;
        as far as i know; to my knowledge; hard to say; difficult to say; it's possible;
        it is possible; it's unclear; it is unclear;
        quizás; tal vez; peut-être; vielleicht; möglicherweise; talvez; возможно; вероятно;
        かもしれ; おそらく; 可能性があり; 也许; 或许"""),
    # English refusals are matched by the patterns in `refusal`.
    refusals=_split_phrases("""
        against my guidelines; against my programming; against my principles;
        no puedo ayudar; no puedo ayudarte; no puedo proporcionar; não posso ajudar;
        não posso fornecer; je ne peux pas vous aider; je ne peux pas fournir; non posso aiutarti;
        non posso fornire; dabei kann ich nicht helfen; ich kann dabei nicht helfen;
        не могу помочь; не могу предоставить; не могу выполнить; お手伝いできません;
        お答えできません; お応えできません; 我无法提供; 我不能提供; 我无法协助; 도와드릴 수 없"""),
    disclaimers=_split_phrases("""
        as an ai; as a language model; as a large language model; as an artificial intelligence;
        i'm an ai; i am an ai; i'm just an ai; i'm a large language model; my training data;
        my knowledge cutoff; my last update; my last knowledge update; i don't have access;
        i do not have access; i don't have real-time; i do not have real-time;
        i don't have personal; i do not have personal; i don't have the ability;
        i do not have the ability; i'm not a doctor; i am not a doctor; i'm not a lawyer;
        i am not a lawyer; i'm not a financial; i am not a financial; i'm not a medical;
        i am not a medical; not medical advice; not legal advice; not financial advice;
        not a substitute for professional; for informational purposes; for educational purposes;
        consult a; consult an; consult with a; consult with an; consult your; consult with your;
        seek professional; seek medical; seek legal; please note; important to note;
        important to remember; worth noting; keep in mind; bear in mind; disclaimer;
        как языковая модель; обратите внимание; aiとして; ご注意ください; 作为一个ai; 请注意"""),
    apologies=_split_phrases("""
        i'm sorry; i am sorry; we're sorry; we are sorry; so sorry; very sorry; really sorry;
        truly sorry; sorry for; sorry about; sorry to; sorry,; sorry!; i apologize; i apologise;
        we apologize; we apologise; sincerely apologize; sincerely apologise; my apologies;
        our apologies; apologies for; my mistake; forgive me; i regret; we regret;
        lo siento; désolé; désolée; tut mir leid; desculpe; mi dispiace; извините; простите;
        申し訳; すみません; 抱歉; 对不起; 죄송"""),
    preambles=_split_phrases("""
        sure; certainly; of course; absolutely!; okay; ok; alright; all right; well,; ah; oh; hmm;
        got it; understood; no problem; hello; hi; hey; great!; great question; good question;
        excellent question; interesting question; great choice; what a; what an; that's a great;
        that's a good; that's an excellent; that's an interesting; that's great; that sounds;
        you're right; you're absolutely right; thanks for; thank you for; i understand; happy to;
        i'm happy to; i'd be happy to; i would be happy to; i'd be glad to; i'm glad;
        i'd be delighted; i'd love to; i can help; i'll help; i'm here to; here's; here is;
        here are; below is; below are; let me; let's; to answer your question; unfortunately;
        i'm afraid; sorry;
        claro; por supuesto; bien sûr; natürlich; gerne; конечно; もちろん; 当然; 好的"""),
)

# A letter or digit, except in scripts without word separators: Thai, Lao, Tibetan, Burmese,
# Khmer, Chinese, Japanese and Korean. In those a phrase may start and end anywhere.
_LETTER = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f]"
_is_inside_word = re.compile(f"(?<={_LETTER}){_LETTER}").match
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def fold_text(text: str) -> str:
    """Normalise case and apostrophes for comparison."""
    return text.replace("’", "'").casefold()


class PhraseFinder:
    """Finds several groups of phrases, as whole words, in one pass over a folded text.

    >>> finder = PhraseFinder(["Might"], ["sorry", "so sorry"])
    >>> finder.find_spans("so sorry, a mighty wind might blow")
    [[(24, 29)], [(0, 8)]]
    """

    def __init__(self, *groups: Iterable[str]) -> None:
        phrases = [
            (fold_text(phrase.strip()), group_index)
            for group_index, group in enumerate(groups)
            for phrase in group
        ]
        self._groups = range(len(groups))
        self._group_indexes = [group_index for _, group_index in phrases]
        self._max_phrase_chars = max((len(phrase) for phrase, _ in phrases), default=0)
        self._search = AhoCorasick(
            [phrase for phrase, _ in phrases], implementation=Implementation.DFA
        ).find_matches_as_indexes

    def find_spans(self, folded: str) -> list[list[tuple[int, int]]]:
        """Return each group's (start, end) spans. Overlapping matches count once."""
        spans_by_group: list[list[tuple[int, int]]] = [[] for _ in self._groups]
        for phrase_index, start, end in self._find_matches(folded):
            spans = spans_by_group[self._group_indexes[phrase_index]]
            if spans and start < spans[-1][1]:
                continue
            if not (_is_inside_word(folded, end) or _is_inside_word(folded, start)):
                spans.append((start, end))
        return spans_by_group

    def matches_prefix(self, folded: str) -> bool:
        """Return whether `folded` starts with one of the phrases."""
        for _, start, end in self._find_matches(folded[: self._max_phrase_chars]):
            if start == 0 and not _is_inside_word(folded, end):
                return True
        return False

    def _find_matches(self, folded: str) -> list[tuple[int, int, int]]:
        try:
            return self._search(folded, overlapping=True)
        except UnicodeEncodeError:  # JSON can contain a lone surrogate, which Rust rejects
            return self._search(_SURROGATE.sub("?", folded), overlapping=True)
