"""Runs a pipeline over given rows, as `effects.query` runs it over a trace's."""

from anyrt.effects.trace import SearchLimits
from anyrt.query.limits import Budget
from anyrt.query.pipeline import Pipeline
from anyrt.query.stages import parse


def over_traces(source, rows):
    limits = SearchLimits().pipeline
    pipeline = Pipeline(lambda stages: (rows, stages), Budget(limits))
    return pipeline.gathered(pipeline.rows(parse(source, limits, collection="runs", traces=True)))
