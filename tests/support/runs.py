"""Run summaries as other devices would have stored them."""

from tests.support.daemon import ok


def summary(number, started_at, **fields):
    return {
        "runId": f"run_{number:016x}",
        "program": "report@v1",
        "device": "elsewhere",
        "triggerId": None,
        "title": None,
        "startedAt": started_at,
        "endedAt": started_at + 1,
        "durationMs": 1000,
        "status": "ok",
        "errorType": None,
        "errorMessage": None,
        **dict.fromkeys(("turns", "cells", "effects", "mutations"), 0),
        "tokens": dict.fromkeys(("in", "out", "cacheRead", "cacheWrite"), 0),
        "costUsd": None,
        "estimatedUsd": 0,
        "model": None,
    } | fields


def store_summaries(daemon, rows):
    rows = [{"id": row["runId"], "fields": row} for row in rows]
    for start in range(0, len(rows), 1000):
        body = daemon.address("agent_runs") | {"records": rows[start : start + 1000]}
        assert not ok(daemon.store.post(f"{daemon.base}/upsert", json=body)).get("rejections")
