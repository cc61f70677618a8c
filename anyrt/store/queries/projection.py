"""Which parts of a record a query shows."""

from anyrt.protocol.values import Json, Object
from anyrt.query.values import parse_path


class Projection:
    """Paths to keep (1) or to drop (-1). With both, the drops apply to what was kept."""

    def __init__(self, source: Object) -> None:
        # Trees of path segments; True stands for a whole value.
        self._keep: Object = {}
        self._drop: Object = {}
        for text, choice in source.items():
            if type(choice) is bool or choice not in (1, -1):
                raise ValueError(f"projection of {text[:80]!r} must be 1 (keep) or -1 (drop)")
            _add_path(self._keep if choice == 1 else self._drop, text)
        if self._keep:
            for text in ("id", "_deletedAt", *(f"_ver.{name}" for name in ("id", *self._keep))):
                _add_path(self._keep, text)
        self._drop.pop("id", None)

    def apply(self, record: Object) -> Object:
        shown: Object = _dropped(_kept(record, self._keep) if self._keep else record, self._drop)
        return shown


def _add_path(tree: Object, text: str) -> None:
    *parents, last = parse_path(text)
    for segment in parents:
        if (branch := tree.setdefault(segment, {})) is True:
            return
        tree = branch
    tree[last] = True


def _kept(value: Json, tree: Object) -> Json:
    if type(value) is list:
        return [_kept(item, tree) for item in value if type(item) in (dict, list)]
    return {
        key: item if tree[key] is True else _kept(item, tree[key])
        for key, item in value.items()
        if key in tree and (tree[key] is True or type(item) in (dict, list))
    }


def _dropped(value: Json, tree: Object | None) -> Json:
    if tree and type(value) is list:
        return [_dropped(item, tree) for item in value]
    if tree and type(value) is dict:
        return {
            k: _dropped(item, tree.get(k)) for k, item in value.items() if tree.get(k) is not True
        }
    return value
