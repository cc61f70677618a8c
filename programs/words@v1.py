"""The words that tell what a text is about, in any script.

The store's own tokenizer finds records. This one judges two texts side by side, the same on any
store: whether a hit bears on a message, and whether a turn tells a fact that was forgotten.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import chain

_HAN, _KATAKANA = "\u3400-\u9fff", "\u30a1-\u30fa\u30fc"
_HANGUL, _SOUTHEAST_ASIAN = "\uac00-\ud7a3", "\u0e01-\u0ece\u1000-\u103f\u1780-\u17d3"
_UNSPACED = f"{_HAN}{_KATAKANA}{_HANGUL}{_SOUTHEAST_ASIAN}\u3041-\u3096"
_WORD = re.compile(
    f"[{_HAN}]+|[{_KATAKANA}]+|[{_HANGUL}]+|[{_SOUTHEAST_ASIAN}]+"
    rf"|(?:[^\W_{_UNSPACED}]|[{chr(0x300)}-{chr(0x36F)}{chr(0x900)}-{chr(0x963)}"
    f"{chr(0x981)}-{chr(0xDFF)}])+"
)
_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_OPTIONAL = re.compile("[\u0300-\u036f]")
_POINTS = re.compile("[\u0591-\u05c7\u0640\u064b-\u065f\u200c\u200d]")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|[aeiosyаяеиоуыью]+)$")
_SENTENCE = re.compile(r"(?<=[.!?])(?<!\b[DM]r\.)(?<!\bMs\.)(?<!\bMrs\.)(?=\s)|(?<=[\n。！？।])")
_PARTICLES = "은는이가을를에의도로와과만"
_USER = re.compile("ユーザー|用户|用戶|사용자")
_STEM_CHARS = 6
# Grammar, small talk and the words for "user", as `_folded` spells them.
_COMMON = frozenset(
    """
    about above after again against all also and any are aren because been before being below
    between both but can could did didn does doesn doing don down during each few for from further
    get give good got had has have having hello her here hers him his how into isn its just know let
    like likes make many may might more most much must myself need nor not now off okay once one
    only other our out over own please really remember same say says she should some such sure tell
    than thank thanks that the their them then there these they thing think this those through time
    today too under until use user uses very want was way well were what when where which while who
    whom why will with would yeah yes you your
    algo como con cual cuando cuanta cuantas cuanto cuantos dame del desde donde ella entre era esa
    ese eso esta este esto fue gracias hace hay hola las los mas mis muy nos otra otro para pero por
    puedo que quien ser sin sobre son sus tengo tiene todo una uno usuaria usuario
    aber als auch auf aus bei bin bis bitte danke das dass dem den der des die ein eine einem einen
    einer etwas fur gern habe hallo hat ich ihr ist kann mein meine mich mir mit nach nicht noch
    nutzer nutzerin oder sein seine sich sie sind soll uber und vom von wann war warum welche wer
    wie wir wird zum zur
    aux avec bonjour ces cette comment dans elle est ete ils les leur mais merci mes moi mon nous
    pas peux plus pour quand quel quelle qui quoi ses suis sur tout une utilisateur vous
    che chi ciao come cosa dei della dos grazie gli meu mia minha mio nao nel non obrigado ola per
    qual quando sono sua tem uma utente voce
    dat een gebruiker het hoe mijn niet van voor wat zijn
    bana ben benim bir icin ile kullanici merhaba nasil nedir
    был была быть вот все где давай для его если есть еще или как какая какие какой кто меня мне
    можно мои моя надо нас нет они она под пользователь пользователя почему привет при про сколько
    спасибо так такое такои там уже что это этот когда
    喜欢 什么 怎么 可以 我的 你的 我们 一个 这个 那个 是什 谢谢 你好 没有 私 何 今 使 教 持
    안녕 감사 있어 있다 있습 입니 나는 내가 저는 제가 어떻 무엇 뭐야
    내 나 저 제 너 뭐 이 그 수 것 거 안 잘 좀 왜 더 또 때 몇 있 없 하 한 할
    은 는 가 을 를 에 의 도 로 와 과 만
    """.split()  # noqa: SIM905
)
_VERBS = frozenset(("get", "give", "know", "make", "need", "own", "think", "want"))  # of those
# These are written with a capital, and name nobody.
_CALENDAR = frozenset(
    """
    monday tuesday wednesday thursday friday saturday sunday january february march april june july
    august september october november december
    """.split()  # noqa: SIM905
)


def telling(text: str, *, numbers: bool = False) -> set[str]:
    """The stems of a text's words, without those of grammar and small talk, or short numbers."""
    words = set(_words(text))
    stems = set(chain.from_iterable(map(_stems, words)))
    return stems.union(filter(str.isdigit, words)) if numbers else stems


def names(text: str) -> set[str]:
    """Of the telling words, those that look like a name or a code, such as Okafor or Heron5."""
    found: set[str] = set()
    for sentence in _SENTENCE.split(text):
        for place, word in enumerate(_words(sentence)):
            capital = place > 0 and word[0].isupper() and word.lower() not in _CALENDAR
            if capital or (len(word) > 4 and any(map(str.isdigit, word))):
                found.update(_stems(word))
    return found


def sentences(text: str) -> list[str]:
    """Joined, they are the text again."""
    return _SENTENCE.split(text)


def _words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return _WORD.findall(_POINTS.sub("", _USER.sub(" ", unicodedata.normalize("NFKC", text))))


@lru_cache(maxsize=8192)
def _stems(word: str) -> tuple[str, ...]:
    if word.isascii() or not re.match(f"[{_UNSPACED}]", word):
        word = _folded(word)
        if len(word) < 3 or word in _COMMON or (word[-1] == "s" and word[:-1] in _VERBS):
            return ()
        return (_ENDING.sub("", word)[:_STEM_CHARS] if word.isalpha() else word,)
    if re.match(f"[{_HANGUL}]", word):
        pieces = [word[0] if word[1:] in _PARTICLES else word[:2]]  # without its particles
    else:
        size = 2 if re.match(f"[{_HAN}]", word) else 3
        pieces = [word[at : at + size] for at in range(max(len(word) - size + 1, 1))]
    return tuple(piece for piece in pieces if piece not in _COMMON)


def _folded(word: str) -> str:
    if word.isascii():
        return word.lower()
    return _OPTIONAL.sub("", unicodedata.normalize("NFKD", word).casefold()).replace("ı", "i")
