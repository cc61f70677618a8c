"""A store whose key file is gone."""

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.store import Store
from tests.support.daemon import cli, write_settings
from tests.support.postgres import postgres  # noqa: F401
from tests.support.wire import Wire

REF = "llm.key.openai"
SEALED = [{"key": "value", "kind": "string", "sealed": True, "mutableBy": "any"}]


def test_one_command_gets_back_all_but_the_secrets(start_daemon, tmp_path):
    daemon = start_daemon()
    daemon.put("agent_config", "kept", {"value": 1})
    assert daemon.cli("secret", "set", REF, input="sk-first-value").returncode == 0
    assert daemon.cli("export", tmp_path / "backup").returncode == 0
    daemon.stop()
    (daemon.folder / ".anyrt/store.db.key").unlink()
    for command in (["serve"], ["export", "other"], ["import", tmp_path / "backup"]):
        assert "`anyrt rekey`" in daemon.cli(*command).stderr

    assert f"anyrt secret set {REF}" in daemon.cli("rekey").stdout
    daemon = start_daemon(folder=daemon.folder)
    assert daemon.records("agent_config", filter={"id": "kept"})[0]["value"] == 1
    assert daemon.records("agent_secrets", filter={"id": REF})[0]["status"] == "missing"
    assert daemon.cli("secret", "set", REF, input="sk-second-value").returncode == 0

    write_settings(elsewhere := tmp_path / "elsewhere")
    load = ("import", tmp_path / "backup")
    assert "`anyrt import --without-secrets`" in cli(*load, folder=elsewhere).stderr
    assert f"anyrt secret set {REF}" in cli(*load, "--without-secrets", folder=elsewhere).stdout


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_a_key_that_was_only_misplaced_brings_the_secrets_back(engine, request, tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    if engine == "postgresql":
        url = request.getfixturevalue("postgres").database()
    key, found = tmp_path / "key", tmp_path / "found"

    def opened():
        return Store.open(url, key_file=key, device_id="here", create=True)

    def rekey(old_key=None):
        return Store.rekey(url, key_file=key, old_key=old_key, device_id="here")

    async def values():
        async with opened() as store:
            return {row["id"]: row.get("value") for row in await table.through(store).query()}

    async with opened() as store:
        table = await (await Wire(store).new_space()).new_table(idRule="user", fields=SEALED)
        await table.upsert({"a": {"value": "old a"}, "b": {"value": "old b"}})
        with pytest.raises(AnyrtError, match="key already"):
            await rekey()
        key.rename(found)
        await store.db.write(lambda tx: tx.insert("leases", [("there", 1, tx.now())]))
        with pytest.raises(AnyrtError, match="device there is running"):
            await rekey()
        assert not key.exists()
        await store.db.write(lambda tx: tx.execute("DELETE FROM leases"))

    assert (await rekey())[1:] == (0, 2)
    assert await values() == {"a": None, "b": None}
    async with opened() as store:
        await table.through(store).upsert({"b": {"value": "new b"}})
    (tmp_path / "unrelated").write_text("k" * 40)
    with pytest.raises(AnyrtError, match="nothing in the store"):
        await rekey(tmp_path / "unrelated")
    assert (await rekey(found))[1:] == (2, 0)
    assert await values() == {"a": "old a", "b": "new b"}
