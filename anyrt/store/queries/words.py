"""What a word is, in any script. The index and queries both get their words from here."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import groupby

from Stemmer import Stemmer

from anyrt.store.engines.dialect import Phrase

MAX_WORDS = 200  # of a query; the rest are left out

# These scripts put no spaces between words, or, as Korean does, join particles to them. Each of
# their characters counts as a word, and a query looks for short runs of characters.
_HAN, _HANGUL = "\u3005\u3400-\u9fff\U00020000-\U000323af", "\uac00-\ud7a3"
_HIRAGANA, _KATAKANA = "\u3041-\u3096", "\u30a1-\u30fa\u30fc"
_SOUTHEAST_ASIAN = "\u0e01-\u0e4e\u0e81-\u0ece\u0f40-\u0fbc\u1000-\u103f\u1780-\u17d3"
_UNSPACED = (_HAN, _HANGUL, _HIRAGANA, _KATAKANA, _SOUTHEAST_ASIAN)
_SCRIPT = re.compile("|".join(f"([{script}])" for script in _UNSPACED))
_PARTICLES = "은는이가을를에의도로와과만"

# Accents, Hebrew and Arabic vowel points, and what only shapes a word: people leave these out.
_OPTIONAL = re.compile(
    "[\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u200c\u200d\ufe00-\ufe0f]"
)
_PLAIN = str.maketrans(dict(zip("ıøłđðىیکæœ", [*"ioldd", *"ييك", "ae", "oe"], strict=True)))
_ASCII_WORD = re.compile(r"[a-z0-9]{1,100}")
# By a word's first letter. The engines stem words in Latin letters themselves, as English.
_STEMMERS = {"GREEK": "greek", "CYRILLIC": "russian", "ARMENIAN": "armenian", "ARABIC": "arabic"}
_STEMMERS |= {"DEVANAGARI": "hindi", "TAMIL": "tamil"}
_UNSTEMMED = str.maketrans("abcdef", "jkqvwx")  # no English suffix ends in these

_TERM = re.compile(r'"([^"]*)"(\*?)|(\S+)')
_STOP_WORDS = frozenset(
    "a about above after again against all am an and any are as at be because been before being"  # noqa: SIM905
    " below between both but by can did do does doing don down during each few for from further"
    " had has have having he her here hers herself him himself his how i if in into is it its"
    " itself just me more most my myself no nor not now of off on once only or other our ours"
    " ourselves out over own s same she should so some such t than that the their theirs them"
    " themselves then there these they this those through to too under until up very was we were"
    " what when where which while who whom why will with you your yours yourself yourselves".split()
)


def fold(text: str) -> str:
    """Without the differences of case, accent and form that people do not mean."""
    if text.isascii():
        return text.lower()
    apart = unicodedata.normalize("NFKD", text).casefold().replace("и\u0306", "й")
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", apart)).translate(_PLAIN)


def words(text: str) -> list[str]:
    folded = fold(text)
    return (_ASCII_WORD if folded.isascii() else _word_pattern()).findall(folded)


@cache
def _word_pattern() -> re.Pattern[str]:
    """Python's `\\w` leaves out the vowel signs that Indic scripts write most words with."""
    marks = "".join(c for c in map(chr, range(0x700, 0x2000)) if unicodedata.category(c)[0] == "M")
    unspaced = "".join(_UNSPACED)
    letter, latin = rf"[^\W_a-z0-9{unspaced}]", "[a-z0-9\xdf-\u02af]"
    return re.compile(
        rf"{latin}{{1,100}}|[{unspaced}][{marks}]{{0,5}}|{letter}(?:{letter}|[{marks}]){{0,99}}"
    )


def token(word: str) -> str:
    """A word as an engine gets it: in ASCII, so that the engine cannot split it further."""
    if word.isascii():
        return word
    if language := _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0]):
        word = _stemmer(language).stemWord(word) or word
    return "q0" + word.encode("utf-16-be").hex().translate(_UNSTEMMED)


@cache
def _stemmer(language: str) -> Stemmer:
    return Stemmer(language)


def tokens(terms: list[Phrase]) -> list[Phrase]:
    return [(tuple(map(token, phrase)), prefix) for phrase, prefix in terms]


def phrases(query: str) -> list[Phrase]:
    """Words, `"quoted phrases"` and `prefixes*`. Nothing else in a query has a meaning."""
    found: dict[Phrase, None] = {}
    room = MAX_WORDS
    for quoted, star, bare in _TERM.findall(query):
        terms = _bare(bare) if bare else [(tuple(words(quoted)[:MAX_WORDS]), bool(star))]
        for term in terms:
            if room <= 0:
                return list(found)
            if term[0] and term not in found:
                found[term] = None
                room -= len(term[0])
    return list(found)


def _bare(text: str) -> Iterator[Phrase]:
    runs = [(script, tuple(run)) for script, run in groupby(words(text), _script)]
    for place, (script, run) in enumerate(runs, 1):
        if script:
            yield from ((piece, False) for piece in _pieces(script, run, alone=len(runs) == 1))
            continue
        for number, word in enumerate(run, 1):
            starred = text.endswith("*") and (place, number) == (len(runs), len(run))
            if starred or word not in _STOP_WORDS:
                yield (word,), starred


def _script(word: str) -> str:
    found = _SCRIPT.match(word)
    return _UNSPACED[found.lastindex - 1] if found and found.lastindex else ""


def _pieces(script: str, run: tuple[str, ...], *, alone: bool) -> list[tuple[str, ...]]:
    """The stretches of a run of characters that are likely to be words, or parts of one."""
    size = 2 if script in (_HAN, _HANGUL) else 3
    if len(run) < size and script in (_HIRAGANA, _HANGUL) and not alone:
        return []  # a particle
    pieces = [run[at : at + size] for at in range(max(len(run) - size + 1, 1))]
    if script == _HAN and len(run) > size:
        pieces += [(character,) for character in run]
    elif script == _HANGUL and len(run) == size and run[1] in _PARTICLES:
        pieces.append(run[:1])
    return pieces
