"""A question as a messenger shows it: whole, with a button for each choice. No I/O."""

from dataclasses import dataclass, replace
from itertools import groupby

from anyrt.channels.messenger import Button
from anyrt.channels.text import Room, Span, Text, joined, span, split
from anyrt.permissions import wording
from anyrt.run_queue.questions import Question

MAX_MESSAGES = 6  # a longer question goes as a file
_ANSWER_CHARS = 100
_OUTCOME_ROOM = 2 * _ANSWER_CHARS + 50


@dataclass(frozen=True)
class Shown:
    pieces: list[Text]  # the last has the buttons, and room for the outcome
    file: bytes | None = None  # goes before them


def shown(question: Question, room: Room) -> Shown:
    room = replace(room, units=room.units - _OUTCOME_ROOM, marks=room.marks - 1)
    if question.kind == "ask":
        head = span(f"{wording.line(question.program[:200])} asks:", "bold")
        body = [span(question.text.strip(), "quote")]
    else:
        head = span(f"anyrt needs your decision ({question.kind}):", "bold")
        body = _host_text(question.text)
    hint = span("" if question.choices else "\n\nTo answer, reply to this message.", "italic")
    pieces = split(joined([head, span("\n"), *body, hint]), room)
    if len(pieces) <= MAX_MESSAGES:
        return Shown(pieces)
    first = question.text.partition("\n")[0]
    rest = "\n\nIt is too long for a message. Read all of it in the file above before you answer."
    pieces = split(joined([head, span(f"\n{first}"), span(rest, "bold"), hint]), room)
    return Shown(pieces, question.text.encode())


def _host_text(text: str) -> list[Span]:
    """What stands behind the margin is in a box too, since a phone wraps its lines."""
    spans = []
    for is_quoted, lines in groupby(
        text.split("\n"), lambda line: line.startswith(wording.MARGINS)
    ):
        block = "\n".join(lines)
        spans += [span(block, "pre") if is_quoted else span(block), span("\n")]
    return spans[:-1]


def buttons(question: Question) -> list[Button]:
    choices = enumerate(question.choices or ())
    return [Button(wording.line(each.strip() or "…"), f"{question.id}:{n}") for n, each in choices]


def pressed(data: str) -> tuple[str, int]:
    """The question's id and the choice's index; -1 if no button of ours says that."""
    question_id, _, index = data.rpartition(":")
    return question_id, int(index) if index.isdecimal() else -1


def outcome(question: Question) -> str:
    if question.state == "closed":
        return "Closed with no answer: the run has stopped waiting."
    return f"Answered: {wording.line(str(question.answer))[:_ANSWER_CHARS]}"


def ended(question: Question, room: Room) -> Text:
    """What the message with the buttons becomes."""
    return (*shown(question, room).pieces[-1], span("\n\n"), span(outcome(question), "bold"))
