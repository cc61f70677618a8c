"""Say so when a run is replayed with other versions of its packages than it had."""

from anyrt.protocol.frames import Package


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))


def difference(then: Package, now: Package) -> str | None:
    """A package that was refused is refused again, whatever is installed."""
    if then.refusal or then.versions == now.versions:
        return None
    if now.refusal:
        return f"recorded with {_listed(then.versions)}, which cannot be imported: {now.refusal}"
    old, new = then.versions.items(), now.versions.items()
    was, is_now = _listed(dict(old - new)) or "fewer packages", _listed(dict(new - old))
    return f"recorded with {was}; this is {is_now or 'without it'}"
