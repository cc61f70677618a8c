"""What a confined run may not declare, since the host and the operator's programs rely on it."""

from anyrt.agent_space.authorship import CONFINED_BY
from anyrt.deploy.stored import PROGRAM, SKILL
from anyrt.effects.store.rules import (
    CONFIG,
    HOST_ONLY,
    SOURCES,
    TRIGGERS,
    Route,
    field_of,
    forbidden,
    items_of,
    text_of,
)
from anyrt.protocol.values import Json, Object

_DRAFTS = {draft.xkey: draft for draft in (PROGRAM, SKILL)}
_HOSTS_DATASETS = (TRIGGERS, CONFIG, *(suffix.lstrip("_") for suffix in HOST_ONLY))
_LABELS = ("displayName", "description")


def check_declaration(route: Route, body: Object, xkey: str | None) -> None:
    """Raise `forbidden`. `xkey` is that of the route's type, if that is `program` or `agent_skill`.

    A dataset of another shape could refuse the host's note, or the deploy that mends a program.
    """
    draft = _DRAFTS.get(xkey or "")
    if route.method == "PATCH" and route.noun == "types" and field_of(body, "xKey") is not None:
        raise forbidden("change a type's xKey")
    if draft and (route.noun == "fields" or (route.method, route.noun) == ("PATCH", "datasets")):
        raise forbidden(f"change a dataset of the type {xkey}")
    for wanted in draft.properties if draft and route.noun == "properties" else ():
        if text_of(body, "xKey") == wanted["xKey"] and text_of(body, "kind") != wanted["kind"]:
            raise forbidden(f"give {xkey} a {wanted['xKey']} that is not a {wanted['kind']}")
    parts = [body, *items_of(body, "parts")]
    datasets = [body] if route.noun in ("datasets", "fields") else []
    for dataset in datasets + [each for part in parts for each in items_of(part, "datasets")]:
        _check_dataset(dataset)


def _check_dataset(dataset: Json) -> None:
    key = text_of(dataset, "key")
    if key.casefold().endswith(_HOSTS_DATASETS) or key == CONFINED_BY:
        raise forbidden(f"declare {key[:80]}, which is the host's")
    if key.casefold().endswith((SOURCES, "program_manifest")):
        shape = {name: value for name, value in dataset.items() if name not in _LABELS}
        if shape not in PROGRAM.datasets:
            raise forbidden(f"declare {key[:80]} in another shape than programs@v1 gives it")
