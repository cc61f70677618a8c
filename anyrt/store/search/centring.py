"""Making the vectors of any model compare on one scale. No I/O.

A model gives all texts something in common, and each model another amount of it: two unrelated
texts have a cosine of 0.1 with one and 0.6 with another. The *centre* is that common direction,
found from texts that say next to nothing. Without it, unrelated texts are near 0 with any model,
and small talk is near nothing else. The centre also tells one model from another, whatever they
are called.
"""

import math
from array import array
from collections.abc import Sequence
from operator import mul

from anyrt.protocol.embedding import Vector

# To change these is to change the model: every store would build its vectors again.
PROBES = (
    "Hello there",
    "Thank you very much",
    "Yes, please do that",
    "No, try again",
    "What do you think?",
    "Can you help me with something?",
    "Tell me more about it",
    "What does that mean?",
    "Wie geht es weiter?",
    "Bonne journée à vous",
    "Não sei o que fazer",
    "Как это работает?",
    "好的，没问题",
    "알겠습니다",
    "The user said something",
    "The user likes it",
    "The user has one of those",
    "L'utilisateur préfère cela",
    "O usuário costuma fazer isso",
    "用户有一个习惯",
    "I have been busy this week",
    "We talked about it yesterday",
    "It is a well-known fact",
    "That is all there is to it",
)


def centre_of(probes: Sequence[Vector]) -> Vector:
    return _unit([math.fsum(column) for column in zip(*map(_unit, probes), strict=True)])


def same_model(centre: Vector, other: Vector) -> bool:
    """Rounding, and another quantisation of the same weights, move it less than this."""
    return len(centre) == len(other) and _dot(centre, other) > 0.98


def packed(vector: Vector, centre: Vector) -> bytes:
    """The direction that is left without the centre, as one signed byte for each number."""
    common = _dot(vector, centre)
    rest = [value - common * part for value, part in zip(vector, centre, strict=True)]
    scale = 127 / (max(map(abs, rest)) or 1)
    return array("b", [round(value * scale) for value in rest]).tobytes()


def _dot(one: Vector, other: Vector) -> float:
    return float(sum(map(mul, one, other)))


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]
