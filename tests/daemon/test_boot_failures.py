"""A store that cannot be used ends the boot with one line that says why."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.store import Store
from tests.support.daemon import ANYRT, write_settings
from tests.support.postgres import postgres  # noqa: F401


def refusal(folder, toml="", *wrapper):
    write_settings(folder, toml)
    command = [*wrapper, ANYRT, "serve"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=30)
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("{")]
    assert (done.returncode, done.stdout) == (1, "")
    return line


async def opening_fails(url, folder):
    with pytest.raises(AnyrtError) as caught:
        async with Store.open(url, key_file=folder / "key", device_id="p", create=True):
            pass
    assert "\n" not in str(caught.value)
    return str(caught.value)


@contextmanager
def posing_as_13(port):
    """A proxy for one connection, behind which the server says that it is PostgreSQL 13."""

    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                before, name, after = data.partition(b"server_version\0")
                sink.sendall(before + name + (b"13" + after[2:] if name else b""))
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=pipe, args=(near, far), daemon=True).start()
            pipe(far, near)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def test_an_old_postgresql_is_told_the_least_version(postgres, tmp_path):  # noqa: F811
    with posing_as_13(postgres.port) as port:
        url = postgres.database().replace(f":{postgres.port}/", f":{port}/")
        line = refusal(tmp_path, f'store.url = "{url}"\nstore.key_file = "key"')
    assert "needs PostgreSQL 14 or later" in line


async def test_a_database_that_is_read_only_or_in_other_use_is_named(postgres, tmp_path):  # noqa: F811
    url = postgres.database()
    async with Store.open(url, key_file=tmp_path / "key", device_id="p", create=True) as store:
        read_only = f"{url}?options=-cdefault_transaction_read_only%3Don"
        assert "read-only" in await opening_fails(read_only, tmp_path)
        sql = "CREATE SCHEMA theirs; CREATE VIEW theirs.slots AS SELECT 1"
        await store.db.write(lambda tx: tx.execute(sql))
    taken = f"{url}?options=-csearch_path%3Dtheirs"
    assert '"slots" already exists' in await opening_fails(taken, tmp_path)


async def test_an_old_sqlite_is_told_the_least_version(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 22, 0))
    assert "SQLite 3.34 or later" in await opening_fails(f"sqlite:///{tmp_path}/s.db", tmp_path)


def test_a_read_only_store_does_not_boot(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    with (daemon.folder / ".anyrt/store.db").open("r+b") as file:
        file.seek(18)  # the format's write version: past 2 it is read-only, even to root
        file.write(b"\3")
    assert "readonly database" in refusal(daemon.folder)


def test_a_disk_that_takes_no_file_while_the_store_takes_writes(postgres, start_daemon):  # noqa: F811
    toml = f'store.url = "{postgres.database()}"\nstore.key_file = "key"'
    daemon = start_daemon(toml)
    daemon.stop()
    assert "File too large" in refusal(daemon.folder, toml, "prlimit", "--fsize=0")
