"""Programs that some tests need. Without one those tests skip, unless GUARDRAIL_TEST_ALL is set, as it is in CI."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

on_both_stores = pytest.mark.parametrize("location", ["sqlite", "postgresql"], indirect=True)
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def program(name):
    """The path of a program. Debian keeps PostgreSQL's and PgBouncer off the PATH."""
    on_path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    found = on_path or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    if not found:
        (pytest.fail if os.environ.get("GUARDRAIL_TEST_ALL") else pytest.skip)(f"needs the program {name}")
    return str(found)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    """A throw-away server on loopback."""

    def __init__(self):
        self._control = program("pg_ctl")
        self._folder = tempfile.mkdtemp()
        self._numbers = itertools.count()
        self.port = _free_port()

    def __enter__(self):
        if IS_ROOT:
            shutil.chown(self._folder, "nobody")
        self._run("initdb", "--options", "--username=guardrail --auth=trust --no-sync --encoding=UTF8 --locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        self._run("start", "--log", "server.log", "--options", settings)

    def stop(self):
        self._run("stop", "--mode", "immediate")

    def new_database(self, options=""):
        name, server = f"queue{next(self._numbers)}", f"postgresql://guardrail@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, *arguments):
        command = [self._control, *arguments, "--pgdata", "data", "--silent"]
        # PostgreSQL refuses to run as root.
        subprocess.run(command, cwd=self._folder, user="nobody" if IS_ROOT else None, check=True)


class PgBouncer:
    """A pooler in transaction mode. Each database has one server connection, which all its clients share."""

    def __init__(self, postgres):
        self._program = program("pgbouncer")
        self._postgres = postgres
        self._folder = Path(tempfile.mkdtemp())
        self._port = _free_port()

    def __enter__(self):
        (self._folder / "users.txt").write_text('"guardrail" ""\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        if IS_ROOT:
            shutil.chown(self._folder, "nobody")
        command = [self._program, "--quiet", "pgbouncer.ini"]
        self._process = subprocess.Popen(command, cwd=self._folder, user="nobody" if IS_ROOT else None)
        while True:
            assert self._process.poll() is None, "PgBouncer did not start"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return self
            time.sleep(0.02)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self._port}/")
