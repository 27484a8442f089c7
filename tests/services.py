"""Fixtures for PostgreSQL, PgBouncer and Temporal, which `eval "$(.ci/services start)"` runs."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

SCRIPT = Path(__file__).parents[1] / ".ci" / "services"


def _required(variable):
    if not os.environ.get(variable):
        pytest.skip(f'{variable} is not set; run: eval "$(.ci/services start)"')
    return os.environ[variable]


@contextmanager
def fresh_database(server):
    """The URL of an empty database on this server, dropped afterwards."""
    import psycopg

    name = f"toolbound_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Servers:
    """A private PostgreSQL and Temporal, for those who mean to crash them."""

    def __init__(self, folder):
        self._environment = {**os.environ, "TOOLBOUND_SERVICES": str(folder)}

    def _do(self, *arguments):
        return subprocess.check_output([SCRIPT, *arguments], env=self._environment, text=True)

    def start(self, server):
        """Start "postgres", "pgbouncer" or "temporal", and give its address."""
        return self._do("start", server).strip().split("=", 1)[1]

    def crash(self, server):
        self._do("crash", server)

    def postgres_log(self):
        data = Path(self._environment["TOOLBOUND_SERVICES"], "postgres.data").read_text().strip()
        return Path(data, "log").read_text()

    def stop(self):
        self._do("stop")


@pytest.fixture
def postgres_url():
    """An empty database of this test's own."""
    with fresh_database(_required("TOOLBOUND_TEST_POSTGRES")) as url:
        yield url


@pytest.fixture
def pgbouncer_url(postgres_url):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    pooler = urlsplit(_required("TOOLBOUND_TEST_PGBOUNCER"))
    return pooler._replace(path=urlsplit(postgres_url).path).geturl()


@pytest.fixture
def temporal_address():
    return _required("TOOLBOUND_TEST_TEMPORAL")


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, tmp_path):
    """A value for `store=`, once for each database."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def own_servers(tmp_path):
    _required("TOOLBOUND_TEST_POSTGRES")
    servers = Servers(tmp_path / "services")
    yield servers
    servers.stop()
