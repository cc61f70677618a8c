"""A dataset for event triggers to watch."""

import secrets

from tests.support.daemon import ok

NOTES = {"key": "notes", "idRule": "user", "deleteBy": "anyone", "dynamic": True, "fields": []}


def make_notes(daemon):
    """Return the source of a new dataset, and a function that adds numbered records to it."""

    def post(path, **body):
        return ok(daemon.store.post(daemon.base + path, json=body))

    type_id = post("/types", xKey=f"notebook_{secrets.token_hex(4)}")["typeId"]
    post(f"/types/{type_id}/parts", key="notes", datasets=[NOTES])
    source = {"objectId": post("/objects", type=type_id)["objectId"], "dataset": "notes"}

    def add(numbers):
        records = [{"id": f"n{n}", "fields": {"n": n, "even": n % 2 == 0}} for n in numbers]
        post("/upsert", records=records, **source | {"dataset": f"{type_id}_notes"})

    return source, add
