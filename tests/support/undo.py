"""Writing to a store as a confined run would, undoing that, and comparing whole stores."""

from contextlib import contextmanager

from anyrt.protocol.values import decode
from anyrt.store.data.keeping import WRITER, Writer
from anyrt.store.undo import runs
from anyrt.store.undo.plan import Plan, Policy
from anyrt.store.undo.summary import summarize


@contextmanager
def writing_as(run, tree=""):
    token = WRITER.set(Writer(run, tree=tree))
    try:
        yield
    finally:
        WRITER.reset(token)


async def undo(store, run, *, force=False):
    """Gives the summary, as (did, what, obstacle)."""

    def change(session):
        plan = Plan(session, [run], Policy(), force=force)
        lines = summarize(plan)
        runs.undo(plan, [run])
        return [(line.did, line.what, line.obstacle) for line in lines]

    return await store.in_session(change, writes=True)


async def dump(store):
    """Every record and tombstone, unsealed, with all but the numbers of its later changes."""

    def read(session):
        found, sizes = {}, {}
        sql = (
            "SELECT slot, space, host, dataset, doc, sealed FROM records"
            " JOIN slots s ON s.id = slot"
        )
        for *place, doc, sealed in session.tx.rows(sql):
            record = decode(doc)
            if sealed:
                record |= decode(session.key.unseal(sealed, place[0], record["id"]))
            record |= {"_addSeq": None, "_ver": record["_ver"]["id"]}
            found[*place[1:], record["id"]] = record
            sizes[place[0]] = sizes.get(place[0], 0) + 1
        assert sizes == dict(session.tx.rows("SELECT id, size FROM slots WHERE size <> 0"))
        return found

    return await store.in_session(read, writes=False)


async def kept(store, run):
    """How many earlier versions of records are kept for the run, besides those of objects."""
    sql = (
        "SELECT count(*) FROM undo_records k, slots s WHERE s.id = k.slot AND run = ?"
        " AND doc IS NOT NULL AND dataset <> 'objects'"
    )
    return await store.db.read(lambda tx: tx.value(sql, (run,)))
