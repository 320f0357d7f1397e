"""Heuristic language detection, accurate enough to report which users a change affects."""

import unicodedata
from collections import Counter
from functools import lru_cache

SAMPLE_CHARS = 120
BY_SCRIPT = {
    "HIRAGANA": "Japanese",
    "KATAKANA": "Japanese",
    "CJK": "Chinese",
    "HANGUL": "Korean",
    "CYRILLIC": "Cyrillic script",
    "ARABIC": "Arabic script",
    "DEVANAGARI": "Devanagari script",
    "GREEK": "Greek",
    "HEBREW": "Hebrew",
    "THAI": "Thai",
}
COMMON_WORDS = {
    "English": "the and is are what how you my of to with for this can",
    "Spanish": "el los las es qué cómo una para por con mi del y puedo",
    "French": "le les est une des pour avec je vous comment et dans du mon",
    "German": "der die das ist und ich wie ein eine nicht mit für kann mein",
    "Portuguese": "os é não uma com meu minha você em posso qual um",
    "Italian": "il è che di per non sono della cosa mio gli puoi",
}
BY_WORD = {word: language for language, words in COMMON_WORDS.items() for word in words.split()}


def detect_language(text: str) -> str:
    """Return the name of the language or script, or "" if it is unknown."""
    sample = text[:SAMPLE_CHARS]
    if not sample.isascii():
        characters = sample[::3]
        votes = [*filter(None, map(_get_script_language, characters))]
        if 4 * len(votes) > len(characters):
            return "Japanese" if "Japanese" in votes else Counter(votes).most_common(1)[0][0]
    votes = [BY_WORD[word] for word in sample.lower().split() if word in BY_WORD]
    return max(votes, key=votes.count, default="")


@lru_cache(maxsize=1024)
def _get_script_language(character: str) -> str | None:
    return BY_SCRIPT.get(unicodedata.name(character, "").partition(" ")[0])
