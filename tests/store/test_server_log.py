"""What a real server writes to its log about the store's statements."""

from contextlib import closing

import psycopg
import pytest

from toolbound import AsyncAgent, tool
from toolbound.core.errors import StoreError
from toolbound.store.postgres import Postgres
from toolbound.testing import ScriptedModel, call

SECRET = "hunter2"
LOG_EVERYTHING = [
    "ALTER DATABASE shop SET log_statement = 'all'",
    "ALTER DATABASE shop SET log_min_duration_statement = 0",
    "ALTER DATABASE shop SET log_parameter_max_length_on_error = -1",
]
GRANT = "GRANT SET ON PARAMETER log_parameter_max_length, log_error_verbosity TO ana"
ALTER_ROLE = [
    "ALTER ROLE ana SET log_parameter_max_length = 0",
    "ALTER ROLE ana SET log_error_verbosity = terse",
]


@tool.write(key="{password}")
def log_in(password: str) -> str:
    """Log in."""
    return password


def make_database(server, *statements):
    """Return the URL of a database that belongs to a role without privileges."""
    with psycopg.connect(server, autocommit=True) as connection:
        for statement in ["CREATE ROLE ana LOGIN", "CREATE DATABASE shop OWNER ana", *statements]:
            connection.execute(statement)
    return server.replace("postgres@", "ana@").removesuffix("postgres") + "shop"


async def use(url):
    """Store the secret, look for it, and let statements that carry it fail."""
    agent = AsyncAgent(ScriptedModel([call(log_in, password=SECRET), SECRET]), [log_in], store=url)
    assert (await agent.run(SECRET, conversation=SECRET)).output == SECRET
    assert await agent.runs(search=SECRET)

    def read_twice(sql):
        return [sql.execute("SELECT ?", (SECRET,)).fetchone() for _ in range(2)]

    await agent.store.database.read(read_twice)
    await fail(url, "SELECT length(?) / (COUNT(*) - COUNT(*)) FROM runs", SECRET)
    await fail(url, "INSERT INTO store_format VALUES (?)", SECRET)
    await fail(url, "SELECT ?", f"{SECRET}\0")


async def break_constraints(url):
    await fail(url, "INSERT INTO settings VALUES (?, NULL)", SECRET)
    await fail(url, "INSERT INTO settings VALUES (?, ''), (?, '')", SECRET, SECRET)


async def fail(url, statement, *parameters):
    with closing(Postgres(url)) as database, pytest.raises(StoreError) as raised:
        await database.write(lambda sql: sql.execute(statement, parameters))
    assert SECRET not in str(raised.value)


def has_secret(log):
    return SECRET in log or SECRET.encode().hex() in log


async def test_default_logging_shows_no_value_of_a_failed_statement(own_servers, caplog):
    await use(make_database(own_servers.start("postgres")))
    log = own_servers.postgres_log()
    assert "division by zero" in log
    assert not has_secret(log)
    assert "log_parameter_max_length" not in caplog.text


@pytest.mark.parametrize("remedy", [["ALTER ROLE ana SUPERUSER"], [GRANT], ALTER_ROLE])
async def test_logging_everything_shows_no_value(own_servers, remedy, caplog):
    url = make_database(own_servers.start("postgres"), *LOG_EVERYTHING, *remedy)
    await use(url)
    await break_constraints(url)
    log = own_servers.postgres_log()
    assert "INSERT INTO facts" in log
    assert "violates not-null" in log
    assert not has_secret(log)
    assert "log_parameter_max_length" not in caplog.text


async def test_a_role_that_cannot_hide_values_is_warned(own_servers, caplog):
    await use(make_database(own_servers.start("postgres"), *LOG_EVERYTHING))
    assert has_secret(own_servers.postgres_log())
    assert ALTER_ROLE[0] in caplog.text
