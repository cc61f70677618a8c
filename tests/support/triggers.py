"""Looking at a real daemon's triggers and role."""

from anyrt.traces.reader import Trace
from tests.support.daemon import ok
from tests.support.wait import until


def trigger(daemon, trigger_id):
    return ok(daemon.control.get(f"/triggers/{trigger_id}"))


def settled(daemon, trigger_id, **wanted):
    """Wait until the trigger is at rest with these fields, and return it."""

    def matching():
        found = trigger(daemon, trigger_id)
        return not found["running"] and wanted.items() <= found.items() and found

    return until(matching)


def runs_of(daemon, trigger_id):
    return daemon.records("agent_runs", filter={"triggerId": trigger_id}, sort=["startedAt"])


def headers_of(folder, trigger_id):
    """The headers of the trigger's traces on one device, oldest first."""
    paths = (path for path in (folder / "traces").glob("*.jsonl") if b"\n" in path.read_bytes())
    runs = (Trace(path).run for path in paths)
    return sorted((run for run in runs if run.trigger_id == trigger_id), key=lambda r: r.started_at)


def election(daemon):
    return ok(daemon.control.get("/election"))


def leader(daemons):
    """Wait until all agree on one of them, and return it."""

    def agreed():
        views = [election(daemon) for daemon in daemons]
        active = [daemon for daemon, view in zip(daemons, views, strict=True) if view["active"]]
        return len(active) == len({view["winner"] for view in views}) == 1 and active[0]

    return until(agreed)


def parked(daemon, trigger_id):
    """Wait until the trigger's run is parked, and return the run's id."""
    return until(
        lambda: (t := trigger(daemon, trigger_id))["runStatus"] == "waiting" and t["running"]
    )


def signal(daemon, run_id, name="go"):
    daemon.value(f"def main(args): use('agent:runs@v1').signal('{run_id}', '{name}')")


def finals(daemon, after=None):
    """The texts of the agent's `done: true` messages, past the message `after` if given."""
    messages = daemon.messages()
    start = [message["id"] for message in messages].index(after) if after else 0
    agents = [(message, message.get("agent", {})) for message in messages[start:]]
    return [m["text"] for m, agent in agents if agent.get("name") == "bao" and agent["done"]]
