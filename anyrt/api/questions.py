"""The handlers of `/questions`. No program reaches them: `callers` refuses its requests."""

from anyrt.api.handlers import Handlers
from anyrt.client import requests, routes
from anyrt.client.replies import Question
from anyrt.permissions.grants import Grants
from anyrt.run_queue import RunQueue, questions


def bind(handle: Handlers, queue: RunQueue, grants: Grants) -> None:
    @handle(routes.list_questions)
    async def listing(query: requests.QuestionQuery) -> list[Question]:
        found = await queue.read(
            questions.list_open, queue.space, query.limit, query.run_id, query.after
        )
        return list(map(Question.of, found))

    @handle(routes.get_question)
    async def one(question_id: str) -> Question:
        return Question.of(await queue.read(questions.get, question_id))

    @handle(routes.answer_question)
    async def answer(question_id: str, body: requests.AnswerBody) -> Question:
        return Question.of(await grants.answer(question_id, body.answer))
