"""A real PostgreSQL server on a loopback port of its own.

Import the fixture into a test module (or a conftest): `postgres.database()` is the URL of a
fresh database, and `.stop()`, `.start()` and `.restart()` act on the whole server.
"""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.wait import until


def find_binaries():
    packaged = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


def _as_ordinary_user():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    known = {user.pw_name: user for user in pwd.getpwall()}
    user = known.get("postgres") or known["nobody"]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(self, binaries, *, fsync=False):
        self._binaries, self._fsync = binaries, fsync
        self._user = _as_ordinary_user()
        self._numbers = itertools.count()
        self._process = None

    def __enter__(self):
        # Not under pytest's own folder, which the server's user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="anyrt-postgres-"))
        if self._user:
            os.chown(self._folder, self._user["user"], self._user["group"])
        # Holding the port, without listening, keeps it ours while the server is down.
        self._port_holder = socket.socket()
        self._port_holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port_holder.bind(("127.0.0.1", 0))
        self.port = self._port_holder.getsockname()[1]
        options = ["-D", "data", "-U", "anyrt", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"]
        assert self._spawn("initdb", *options).wait() == 0, self._log()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._port_holder.close()
        shutil.rmtree(self._folder)

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if self._fsync else "off",
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        self._process = self._spawn("postgres", "-D", "data", *flags)
        until(self._answers)

    def crash(self):
        """An immediate shutdown, which loses the commits that had not waited for the disk."""
        self.stop(signal.SIGQUIT)

    def stop(self, how=signal.SIGINT):  # a fast shutdown, which cuts clients off
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    @property
    def pid(self):
        return self._process.pid

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """The server and its backends stop in their tracks; their sockets stay open."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        children = [int(n) for n in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in (*children, pid):
                os.kill(each, signal.SIGCONT)

    @contextmanager
    def crashing_after(self):
        """A crash ends the block, and loses its last commits that did not wait for the disk."""
        writer = until(self._log_writer)
        os.kill(writer, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(writer, signal.SIGKILL)  # at which the server recovers as from any crash
            until(lambda: self._log_writer() not in (None, writer))

    def offer_tls(self, certificate):
        """`certificate` is a PEM file that holds its key too."""
        path = self._folder / "tls.pem"
        shutil.copy(certificate, path)
        path.chmod(0o600)
        if self._user:
            os.chown(path, self._user["user"], self._user["group"])
        for name, value in {"ssl_cert_file": path, "ssl_key_file": path, "ssl": "on"}.items():
            self._execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.restart()

    def database(self):
        name = f"store{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://anyrt@127.0.0.1:{self.port}/{name}"

    def _execute(self, sql):
        import psycopg

        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(sql)

    def _log_writer(self):
        import psycopg

        sql = "SELECT max(pid) FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")) as server:
            return server.execute(sql).fetchone()[0]

    def _answers(self):
        import psycopg

        assert self._process.poll() is None, self._log()
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def _spawn(self, program, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [self._binaries / program, *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._user)

    def _log(self):
        return (self._folder / "log").read_text()


@pytest.fixture(scope="session")
def postgres():
    if not (binaries := find_binaries()):
        message = "PostgreSQL's server is not installed (no initdb)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    with Postgres(binaries) as server:
        yield server
