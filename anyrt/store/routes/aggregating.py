"""Aggregation pipelines over records and over objects."""

import math
from typing import Any

from anyrt.protocol.values import Object
from anyrt.query import stages
from anyrt.query.limits import BadPipeline, Limits
from anyrt.store.bodies import Body, parse, refusal, require
from anyrt.store.data import catalog
from anyrt.store.data.records import Slot, slot_of
from anyrt.store.queries.aggregation import Aggregation, explain
from anyrt.store.router import SPACE, Call, Hold, route
from anyrt.store.sql.builder import Sql

_BAD = "aggregate.bad_pipeline"


class PipelineBody(Body, frozen=True):
    """A limit of zero is the default, and a negative one is none."""

    pipeline: Any = None
    group_limit: int = 0
    accum_array_limit: int = 0
    memory_limit_bytes: int = 0  # can only be lowered
    explain: bool = False


class RecordsPipeline(PipelineBody, frozen=True):
    object_id: str = ""
    dataset: str = ""


@route(f"POST {SPACE}/aggregate", reads=True)
def records(call: Call, space: str) -> Aggregation | Object | Hold:
    body = parse(call.body, RecordsPipeline, bad_date=_BAD)
    require(objectId=body.object_id, dataset=body.dataset)
    slot = slot_of(space, body.object_id, body.dataset)
    if slot in call.holds:
        return call.holds[slot]
    catalog.find_object(call.session, space, body.object_id)
    rules = catalog.rules_of(call.session, space, body.dataset)
    if rules and rules.sealed:
        raise refusal(_BAD, "a dataset that has sealed fields cannot be aggregated")
    return _answer(call, slot, body, body.dataset)


@route(f"POST {SPACE}/objects/aggregate", reads=True)
def objects(call: Call, space: str) -> Aggregation | Object:
    body = parse(call.body, PipelineBody, bad_date=_BAD)
    return _answer(call, catalog.objects_of(space), body, "objects")


def _answer(call: Call, slot: Slot, body: PipelineBody, collection: str) -> Aggregation | Object:
    require(pipeline=body.pipeline is not None)
    if type(body.pipeline) is not list:
        raise refusal("request.schema", "pipeline must be an array of stages")
    usual = Limits()
    limits = Limits(
        groups=_chosen(body.group_limit, usual.groups),
        array_items=_chosen(body.accum_array_limit, usual.array_items),
        memory_bytes=int(min(_chosen(body.memory_limit_bytes, math.inf), usual.memory_bytes)),
        seconds=call.session.limits.aggregation_s,
    )
    try:
        parsed = stages.parse(body.pipeline, limits, collection=collection)
    except BadPipeline as error:
        raise refusal(_BAD, str(error)) from None
    if body.explain:
        return {"plan": explain(parsed, Sql(call.session.tx.dialect))}
    return Aggregation(slot, parsed, limits)


def _chosen(given: int, usual: float) -> float:
    return math.inf if given < 0 else given or usual
