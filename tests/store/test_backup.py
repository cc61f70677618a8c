import asyncio
import io
import stat
import subprocess
import sys

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.store.maintenance.backup import check_export, export_store, import_store
from tests.support.wire import Wire

DRAFT = {
    "idRule": "user",
    "fields": [
        {"key": "value", "kind": "string", "sealed": True},
        {"key": "note", "kind": "string"},
    ],
    "search": {"text": "note"},
}


async def filled(store):
    table = await (await Wire(store).new_space()).new_table(**DRAFT)
    await table.upsert({f"r{n}": {"note": f"ferns é\n{n}"} for n in range(600)})
    await table.upsert({"secret": {"value": "hunter2"}})
    await table.delete("r1")
    await store.db.write(lambda tx: tx.execute("INSERT INTO cursors VALUES ('chat', '\"v1\"')"))
    return table


async def exported(store):
    file = io.BytesIO()
    await export_store(store.db, file)
    return file.getvalue()


async def test_everything_crosses_to_the_other_engine(engine, place, new_place):
    async with place.open() as store:
        table = await filled(store)
        first = await table.space.post("/objects", {"type": "page"}, once="key")
        records, account = await table.query(includeDeleted=True), await Wire(store).get("/account")
        data = await exported(store)
    assert b"hunter2" not in data
    check_export(io.BytesIO(data))

    target = new_place("postgresql" if engine == "sqlite" else "sqlite")
    async with target.open() as store:
        with pytest.raises(AnyrtError, match="--source-key"):
            await import_store(store.db, store.identity.key, io.BytesIO(data))
        assert await Wire(store).get("/spaces") == {"spaces": []}
        assert (
            await import_store(
                store.db, store.identity.key, io.BytesIO(data), source_key=place.key_file
            )
            > 600
        )
        with pytest.raises(AnyrtError, match="not empty"):
            await import_store(
                store.db, store.identity.key, io.BytesIO(data), source_key=place.key_file
            )
    async with target.open(create=False) as store:
        table = table.through(store)
        assert await table.query(includeDeleted=True) == records
        assert await Wire(store).get("/account") == account
        assert await store.db.read(lambda tx: tx.value("SELECT value FROM cursors")) == '"v1"'
        assert await table.space.post("/objects", {"type": "page"}, once="key") == first
        await table.upsert({"r1": {}, "newest": {}})
        assert await table.ids(sort=["-_ver.id"], limit=2) == ["newest", "secret"]
        await store.upkeep.settle()
        assert (await table.space.post("/search", {"query": "599"}))["hits"][0][
            "recordId"
        ] == "r599"


async def test_an_export_is_one_snapshot(place):
    async with place.open() as store:
        table, loop = await filled(store), asyncio.get_running_loop()
        before = await exported(store)

        class Interrupted(io.BytesIO):
            def write(self, data):
                change = table.upsert({f"late{self.tell()}": {}})
                asyncio.run_coroutine_threadsafe(change, loop).result()
                return super().write(data)

        await export_store(store.db, file := Interrupted())
        assert file.getvalue() == before != await exported(store)


async def test_damage_is_found_before_anything_is_imported(new_place):
    async with new_place("sqlite").open() as store:
        await filled(store)
        data = await exported(store)
    check_export(io.BytesIO(data.replace(b"\n", b"\r\n")))
    for damaged, message in [
        (b"", "not a file that"),
        (b"\xff\xfe", "not a file that"),
        (data[: len(data) // 2], "cut short"),
        (data[: data.rindex(b"\n", 0, -1) + 1], "cut short"),
        (data.replace(b"ferns", b"fern", 1), "changed"),
        (data.replace(b'"version":', b'"version":9', 1), "upgrade anyrt"),
    ]:
        with pytest.raises(AnyrtError, match=message):
            check_export(io.BytesIO(damaged))


async def test_commands(new_place, tmp_path):
    def anyrt(*args):
        command = [sys.executable, "-m", "anyrt", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    place = new_place("sqlite")
    config = f'[store]\nurl = "{place.url}"\nkey_file = "{place.key_file}"'
    (tmp_path / "old.toml").write_text(config)
    export = ("export", "backup.jsonl", "--config-file", "old.toml")
    async with place.open() as store:
        table = await filled(store)
        assert anyrt(*export).stdout.startswith("exported")
    assert stat.S_IMODE((tmp_path / "backup.jsonl").stat().st_mode) == 0o600
    assert "--force" in anyrt(*export).stderr
    assert anyrt("import", "backup.jsonl", "--source-key", place.key_file).returncode == 0

    place.url, place.key_file = f"sqlite:///{tmp_path}/.anyrt/store.db", None
    async with place.open(create=False) as store:
        assert await table.through(store).one("secret") == {"value": "hunter2"}
