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
from anyrt.client import routes
from anyrt.durable import Device
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, RunResult
from anyrt.traces.records import Origin

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

_ORIGINS = [origin for origin in get_args(Origin) if origin != "cli"]
_STATUSES = ("ok", "error", "interrupted")
_TOKEN_KINDS = ("in", "out", "cacheRead", "cacheWrite")
_BOUNDS_S = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1200, math.inf)
_STORE_WAIT_S = 2


class _Collector:
    """A prometheus_client collector. No label holds what a user wrote, so the series are few."""

    def __init__(self, device: Device) -> None:
        self.tripped: int | None = None  # triggers that their breaker stopped; None in an outage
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
        if summary["turns"]:
            self._totals["cost"] += summary["costUsd"] or 0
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
        yield counter("anyrt_cost_usd", "Spend on models with a known price.", self._totals["cost"])
        yield counter("anyrt_fuel", "Fuel that runs used.", self._totals["fuel"])
        yield counter("anyrt_effects", "Effects that runs performed.", self._totals["effects"])
        yield gauge("anyrt_active", "1 on the active device.", self._device.election.active)
        yield gauge("anyrt_store_up", "1 if the store answers.", self.tripped is not None)
        if self.tripped is not None:
            yield gauge("anyrt_triggers_auto_disabled", "Stopped by their breaker.", self.tripped)
        yield families.InfoMetricFamily("anyrt_build", "This anyrt.", {"version": __version__})


def bind(handle: Handlers, device: Device) -> None:
    collector, triggers = _Collector(device), device.agent.triggers

    @handle(routes.metrics)
    async def metrics() -> Response:
        from prometheus_client import CollectorRegistry, ProcessCollector, exposition

        tripped = None
        with suppress(WireError, TimeoutError):
            async with asyncio.timeout(_STORE_WAIT_S):
                stopped = {"lastStatus": "auto_disabled", "enabled": False}
                tripped = len(await triggers.query(filter=stopped, projection={"kind": 1}))
        collector.tripped = tripped
        registry = CollectorRegistry()
        registry.register(collector)
        ProcessCollector(registry=registry)
        text = exposition.generate_latest(registry)
        return Response(text, media_type=exposition.CONTENT_TYPE_PLAIN_0_0_4)
