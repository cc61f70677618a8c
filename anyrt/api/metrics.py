"""`GET /metrics`: this process's figures since it started, in Prometheus's text format.

Runs are counted in plain dictionaries, which keeps prometheus_client out of boot and of each run.
"""

import asyncio
import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, get_args

from starlette.responses import Response

from anyrt import __version__
from anyrt.api.handlers import Handlers
from anyrt.api.listings import UNENDED
from anyrt.api.spend import budget_of
from anyrt.client import routes
from anyrt.durable import Device
from anyrt.protocol.wire import WireError
from anyrt.run_queue import questions, views
from anyrt.runs import LiveRun, RunResult
from anyrt.traces.records import Origin

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

_ORIGINS = [origin for origin in get_args(Origin) if origin != "cli"]
_STATUSES = ("ok", "error", "interrupted")
_TOKEN_KINDS = ("in", "out", "cacheRead", "cacheWrite")
_BOUNDS_S = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1200, math.inf)
_STORE_WAIT_S = 2
_STORED = {
    "anyrt_triggers_auto_disabled": "Stopped by their breaker.",
    "anyrt_runs_queued": "Durable runs that have not begun, for all devices.",
    "anyrt_runs_waiting": "Parked runs, for all devices.",
    "anyrt_questions_open": "Questions that wait for an answer, for all devices.",
    "anyrt_spend_today_usd": "What model calls have cost today, for all devices.",
    "anyrt_spend_today_estimated_usd": "The part of today's spend that is an estimate.",
    "anyrt_spend_limit_usd": "The limit on today's spend.",
}


class _Collector:
    """A prometheus_client collector. No label holds what a user wrote, so the series are few."""

    def __init__(self, device: Device) -> None:
        self.stored: dict[str, float] = {}  # the gauges of `_STORED`; empty in an outage
        self._device = device
        self._runs: Counter[tuple[str, str]] = Counter()
        self._buckets: Counter[tuple[str, int]] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._totals: defaultdict[str, float] = defaultdict(float)
        device.runner.watch(self._count)

    def _count(self, run: LiveRun, result: RunResult | None) -> None:
        if result is None:
            return
        origin, seconds, summary = run.request.origin, result.duration_ms / 1000, result.summary
        self._runs[origin, result.status] += 1
        self._buckets[origin, bisect.bisect_left(_BOUNDS_S, seconds)] += 1
        self._seconds[origin] += seconds
        self._totals["fuel"] += result.fuel_used
        self._totals["effects"] += summary["effects"]
        if summary["model"] or summary["costUsd"]:
            self._totals["cost"] += summary["costUsd"] or 0
            self._totals["estimated"] += summary["estimatedUsd"]
            for kind in _TOKEN_KINDS:
                self._totals[kind] += summary["tokens"][kind]

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client import metrics_core as families
        from prometheus_client.utils import floatToGoString

        counter, gauge = families.CounterMetricFamily, families.GaugeMetricFamily
        runs = counter("anyrt_runs", "Runs that ended.", labels=["origin", "status"])
        live = gauge("anyrt_runs_live", "Runs under way or queued.", labels=["origin"])
        durations = families.HistogramMetricFamily(
            "anyrt_run_duration_seconds", "How long runs took.", labels=["origin"]
        )
        under_way = Counter(run.request.origin for run in self._device.runner.live.values())
        for origin in _ORIGINS:
            for status in _STATUSES:
                runs.add_metric([origin, status], self._runs[origin, status])
            live.add_metric([origin], under_way[origin])
            counts = itertools.accumulate(self._buckets[origin, n] for n in range(len(_BOUNDS_S)))
            buckets = list(zip(map(floatToGoString, _BOUNDS_S), counts, strict=True))
            durations.add_metric([origin], buckets, self._seconds[origin])
        tokens = counter("anyrt_tokens", "Model tokens.", labels=["kind"])
        for kind in _TOKEN_KINDS:
            tokens.add_metric([kind], self._totals[kind])
        yield from (runs, live, durations, tokens)
        yield counter("anyrt_cost_usd", "Spend on models and searches.", self._totals["cost"])
        estimated = self._totals["estimated"]
        yield counter("anyrt_cost_estimated_usd", "The part of it that is an estimate.", estimated)
        yield counter("anyrt_fuel", "Fuel that runs used.", self._totals["fuel"])
        yield counter("anyrt_effects", "Effects that runs performed.", self._totals["effects"])
        scheduler = self._device.scheduler
        yield counter("anyrt_run_wakes", "Parked runs that were woken here.", scheduler.wakes)
        yield counter("anyrt_run_takeovers", "Runs taken from a dead device.", scheduler.takeovers)
        yield gauge("anyrt_active", "1 on the active device.", self._device.election.active)
        yield gauge("anyrt_store_up", "1 if the store answers.", bool(self.stored))
        for name, value in self.stored.items():
            yield gauge(name, _STORED[name], value)
        yield families.InfoMetricFamily("anyrt_build", "This anyrt.", {"version": __version__})


async def _stored(device: Device) -> dict[str, float]:
    queue, stopped = device.scheduler.queue, {"lastStatus": "auto_disabled", "enabled": False}
    tripped = await device.agent.triggers.query(filter=stopped, projection={"kind": 1})
    _, today = await budget_of(device).today()
    return {
        "anyrt_spend_today_usd": today.spent_usd,
        "anyrt_spend_today_estimated_usd": today.estimated_usd,
        "anyrt_spend_limit_usd": today.limit_usd,
        "anyrt_triggers_auto_disabled": len(tripped),
        "anyrt_runs_queued": await queue.read(views.count, queue.space, UNENDED["queued"]),
        "anyrt_runs_waiting": await queue.read(views.count, queue.space, UNENDED["waiting"]),
        "anyrt_questions_open": await queue.read(questions.count_open, queue.space),
    }


def bind(handle: Handlers, device: Device) -> None:
    collector = _Collector(device)

    @handle(routes.metrics)
    async def metrics() -> Response:
        from prometheus_client import CollectorRegistry, ProcessCollector, exposition

        stored = {}
        with suppress(WireError, TimeoutError):
            async with asyncio.timeout(_STORE_WAIT_S):
                stored = await _stored(device)
        collector.stored = stored
        registry = CollectorRegistry()
        registry.register(collector)
        ProcessCollector(registry=registry)
        text = exposition.generate_latest(registry)
        return Response(text, media_type=exposition.CONTENT_TYPE_PLAIN_0_0_4)
