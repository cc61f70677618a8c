"""The `effects` global: what this run, or an earlier one, did."""

from anyrt.guest.hostcalls.ipc import effect
from anyrt.protocol.values import Json, Object


def _ask(name: str, **payload: Json) -> Json:
    return effect(name, {key: value for key, value in payload.items() if value is not None})


class Effects:
    """Read the trace of this run or, with `run`, of an earlier one."""

    def of(
        self,
        cell_id: str | None = None,
        *,
        span: str | None = None,
        run: str | None = None,
        all: bool = False,  # noqa: A002
    ) -> Json:
        """The effects and spans directly inside a cell or a span."""
        return _ask("trace.effects_of", cell=cell_id, span=span, run=run, all=all or None)[
            "records"
        ]

    def get(self, seq: int, *, run: str | None = None) -> Json:
        """One whole record."""
        return _ask("trace.effect_get", seq=seq, run=run)

    def runs(
        self,
        program: str | None = None,
        limit: int = 50,
        *,
        filter: Object | None = None,  # noqa: A002
        sort: Json = None,
    ) -> Json:
        """Summaries of runs, newest first."""
        return _ask("trace.runs", program=program, limit=limit, filter=filter, sort=sort)["runs"]

    def query(self, pipeline: list[Object], coll: str = "records") -> Json:
        """Run an aggregation pipeline over traces."""
        return _ask("trace.query", pipeline=pipeline, coll=coll)["records"]

    def stats(self, run: str) -> Json:
        """Tokens and cost of a run, by turn and in total."""
        return _ask("trace.stats", run=run)


effects = Effects()
