"""The SQL tools on both real databases."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import psycopg
import pytest

from toolbound import Agent, ConfigurationError, Principal, Toolbox, sql
from toolbound.testing import ScriptedModel, call

SHOP = """
    CREATE TABLE secrets (id integer PRIMARY KEY, token text);
    CREATE TABLE customers (
        id integer PRIMARY KEY, name text NOT NULL, secret integer REFERENCES secrets
    );
    CREATE TABLE orders (
        id integer PRIMARY KEY, customer integer REFERENCES customers (id), total numeric(8, 2)
    );
    CREATE VIEW hints AS SELECT id, substr(token, 1, 1) AS hint FROM secrets;
    INSERT INTO secrets VALUES (1, 'swordfish');
    INSERT INTO customers VALUES (1, 'Ana', 1), (2, 'Zoë; DROP TABLE orders', NULL);
    INSERT INTO orders VALUES (1, 1, 12.5), (2, 1, 30.25), (3, 2, 7.75);
"""
ALLOWED = ["customers", "orders", "hints"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@dataclass
class Shop:
    location: str

    @property
    def is_sqlite(self):
        return "://" not in self.location

    def run(self, script):
        if self.is_sqlite:
            with closing(sqlite3.connect(self.location)) as connection:
                connection.executescript(script)
        else:
            with psycopg.connect(self.location, autocommit=True) as connection:
                connection.execute(script)

    def state(self):
        if self.is_sqlite:
            with open(self.location, "rb") as file:
                return file.read()
        queries = [f"SELECT t::text FROM {name} t" for name in (*ALLOWED, "secrets")]
        queries += ["SELECT relname, relacl::text, relfilenode FROM pg_class ORDER BY oid"]
        queries += ["SELECT count(*) FROM pg_largeobject_metadata", "TABLE pg_sequences"]
        with psycopg.connect(self.location) as connection:
            return [connection.execute(query).fetchall() for query in queries]

    def box(self, **options):
        return Toolbox(sql.load(self.location, **options), store=":memory:")

    def asker(self, **options):
        box = self.box(**options)
        return lambda text, **more: box.call("sql_query", {"sql": text}, **more)


@pytest.fixture
def lite(tmp_path):
    shop = Shop(str(tmp_path / "the shop?#.db"))
    shop.run(SHOP)
    return shop


@pytest.fixture
def postgres(postgres_url):
    shop = Shop(postgres_url)
    shop.run(SHOP)
    return shop


@pytest.fixture(params=["lite", "postgres"])
def shop(request):
    return request.getfixturevalue(request.param)


def not_refused(ask, queries, codes=("FORBIDDEN", "INVALID_ARGUMENTS")):
    answers = {query: ask(query) for query in queries}
    return {q: a.content for q, a in answers.items() if a.ok or a.error.code not in codes}


@pytest.mark.parametrize("tables", [None, ALLOWED])
def test_queries_give_columns_and_rows(shop, tables):
    ask = shop.asker(tables=tables)
    joined = "SELECT c.name, sum(total) AS sum FROM orders JOIN customers c ON c.id = customer"
    assert ask(f"{joined} GROUP BY 1 ORDER BY 2 DESC;").value == {
        "columns": ["name", "sum"],
        "rows": [["Ana", 42.75], ["Zoë; DROP TABLE orders", 7.75]],
    }
    for query, rows in {
        "select count(*) from customers where name like '%; DROP%'; -- done": [[1]],
        "/* delete */ SELECT id, id, NULL FROM orders WHERE id = 1 -- ;": [[1, 1, None]],
        "SELECT '; -- update'": [["; -- update"]],
        "WITH secrets AS (SELECT 1 AS n) SELECT count(*) FROM secrets": [[1]],
        "SELECT rank() OVER (ORDER BY total) FROM orders ORDER BY id": [[2], [3], [1]],
        "SELECT hint FROM hints": [["s"]],
        "SELECT count(*) FROM hints": [[1]],
        "VALUES (1), (2)": [[1], [2]],
        "SELECT 1 FROM orders WHERE id < 0": [],
    }.items():
        answer = ask(query)
        assert answer.ok and answer.value["rows"] == rows, answer.content


@pytest.mark.parametrize("tables", [None, ALLOWED])
def test_writes_are_refused_in_every_form(shop, tables, tmp_path):
    before, file = shop.state(), tmp_path / "copy"
    writes = f"""
        INSERT INTO orders VALUES (9, 1, 1)
        INSERT INTO orders VALUES (1, 1, 1) ON CONFLICT (id) DO UPDATE SET total = 0 RETURNING id
        REPLACE INTO orders VALUES (1, 1, 1)
        /* SELECT */ uPdAtE orders SET total = 0
        DELETE FROM orders RETURNING *
        MERGE INTO orders USING customers c ON true WHEN MATCHED THEN DELETE
        WITH x AS (SELECT 1) DELETE FROM orders
        WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone
        SELECT 1; DELETE FROM orders
        COMMIT; DELETE FROM orders; SELECT 1
        SELECT 1) q; COMMIT; DELETE FROM orders; SELECT * FROM (SELECT 1
        SELECT * INTO copied FROM orders
        SELECT * FROM orders FOR UPDATE
        CREATE TABLE copied AS SELECT * FROM orders
        CREATE TEMP TABLE scratch (n integer)
        CREATE TEMP VIEW v AS SELECT 1
        CREATE INDEX i ON orders (total)
        CREATE VIRTUAL TABLE v USING fts5(a)
        CREATE TRIGGER t AFTER INSERT ON orders BEGIN DELETE FROM orders; END
        ALTER TABLE orders ADD COLUMN note text
        DROP TABLE orders
        TRUNCATE orders
        GRANT ALL ON orders TO PUBLIC
        EXPLAIN ANALYZE DELETE FROM orders
        ANALYZE
        REINDEX
        VACUUM
        VACUUM INTO '{file}'
        ATTACH '{file}' AS other
        COPY orders TO '{file}'
        COPY orders FROM STDIN
        PRAGMA query_only = OFF
        PRAGMA user_version = 7
        PRAGMA journal_mode = WAL
        PRAGMA writable_schema = ON
        SELECT * FROM pragma_optimize
        SELECT load_extension('{file}')
        BEGIN IMMEDIATE
        SAVEPOINT s
        LOCK TABLE orders
        SET TRANSACTION READ WRITE
        DO $$ BEGIN DELETE FROM orders; END $$
        PREPARE p AS DELETE FROM orders
        NOTIFY channel
    """
    ask = shop.asker(tables=tables)
    assert not_refused(ask, writes.strip().splitlines()) == {}
    assert "read-only" in ask("DELETE FROM orders").error.message
    assert shop.state() == before and not file.exists()


def test_other_tables_cannot_be_read_in_any_way(shop):
    reads = """
        SELECT * FROM secrets
        SELECT count(*) FROM "secrets"
        SELECT * FROM main.SECRETS
        SELECT * FROM public.secrets
        SELECT * FROM U&"s\\0065crets"
        TABLE secrets
        SELECT (SELECT token FROM secrets) FROM orders
        SELECT name FROM customers UNION SELECT token FROM secrets
        SELECT 1 FROM orders ORDER BY (SELECT token FROM secrets)
        SELECT 1 WHERE 'swordfish' IN secrets
        SELECT 1 FROM (SELECT 'swordfish' AS token) guess JOIN secrets USING (token)
        SELECT 1 FROM (SELECT 'secrets' AS name) guess NATURAL JOIN sqlite_master
        WITH hints AS (SELECT * FROM secrets) SELECT * FROM hints
        WITH secrets AS (SELECT * FROM secrets) SELECT * FROM secrets
        SELECT sql FROM sqlite_master
        SELECT * FROM pragma_table_info('secrets')
        SELECT * FROM dbstat
        SELECT * FROM pg_stats
        SELECT * FROM pg_authid
        SELECT * FROM information_schema.columns
        SELECT query_to_xml('SELECT * FROM secrets', true, true, '')
        SELECT table_to_xml('secrets', true, true, '')
        SELECT * FROM ts_stat('SELECT to_tsvector(token) FROM secrets')
    """
    assert not_refused(shop.asker(tables=ALLOWED), reads.strip().splitlines()) == {}
    assert not shop.asker(tables=[])("SELECT * FROM orders").ok


def test_a_bad_query_says_what_to_correct(shop):
    ask = shop.asker(tables=ALLOWED)
    assert "totl" in ask("SELECT totl FROM orders").error.message
    assert "FORM" in ask("SELECT * FORM orders").error.message
    assert "customers, hints, orders." in ask("SELECT * FROM order_list").error.message
    assert not_refused(ask, ["", ";", "-- nothing", "SELECT '\0'", "SELECT ?", "SELECT $1"]) == {}


def test_rows_values_and_time_are_bounded(shop):
    ask = shop.asker(max_rows=2)
    answer = ask(f"{ENDLESS} SELECT i FROM n").value
    assert answer["rows"] == [[1], [2]] and "more rows" in answer["truncated"]
    assert "truncated" not in ask("SELECT * FROM customers").value
    huge = "hex(zeroblob(5000000))" if shop.is_sqlite else "repeat('0', 10000000)"
    assert ask(f"SELECT {huge}").value["rows"][0][0][9_999:].startswith("0 [cut")
    wide = "hex(zeroblob(4000))" if shop.is_sqlite else "repeat('0', 8000)"
    answer = shop.asker(max_rows=10**6)(f"{ENDLESS} SELECT {wide} FROM n").value
    assert len(answer["rows"]) < 300 and "truncated" in answer
    stopped = shop.asker(timeout=0.5)(f"{ENDLESS} SELECT count(*) FROM n")
    assert stopped.error.code == "TIMEOUT"


def test_the_schema_shows_only_allowed_tables(shop):
    box = shop.box(tables=["CUSTOMERS", "ord*", "hints"])
    shown = box.call("sql_schema")
    customers, hints, orders = shown.value["tables"]
    assert customers["columns"][1].lower() == "name text not null" and hints["view"]
    assert (orders["primary_key"], orders["references"]) == (["id"], ["customer -> customers(id)"])
    assert "secrets" not in shown.content
    assert box.call("sql_schema", {"tables": ["Orders"]}).value == {"tables": [orders]}
    assert "no such table" in box.call("sql_schema", {"tables": ["secrets"]}).error.message


def test_a_large_schema_is_listed_by_name(lite):
    lite.run("BEGIN;" + "".join(f"CREATE TABLE t{n} (a);" for n in range(60)) + "COMMIT")
    assert "t59" in lite.box().call("sql_schema").value["tables"]


def test_a_journal_in_the_same_database_is_hidden(postgres):
    box = Toolbox(sql.load(postgres.location), store=postgres.location)
    assert box.call("sql_query", {"sql": "SELECT * FROM orders"}).ok
    assert box.call("sql_query", {"sql": "SELECT * FROM facts"}).error.code == "FORBIDDEN"


def test_results_are_untrusted_and_rules_apply(lite):
    script = [call("sql_schema"), call("sql_query", sql="SELECT o.total/100 FROM orders o"), "done"]
    model = ScriptedModel(script)
    assert Agent(model, sql.load(lite.location)).run("How much?").status == "done"
    assert model.results[1].content.startswith('{"untrusted_data"')
    ask = lite.asker(rules={"sql_*": {"scopes": {"analyst"}}, "*_query": {"approvers": {"dba"}}})
    assert ask("SELECT 1").error.code == "FORBIDDEN"
    assert ask("SELECT 1", user=Principal("ana", {"analyst"})).error.code == "APPROVAL_REQUIRED"


def test_bad_configuration_names_its_cause(lite, tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("These are notes, and no database at all." * 9)
    for location, options, cause in [
        (tmp_path / "missing.db", {}, "no SQLite file"),
        (tmp_path / "notes.txt", {}, "not a database"),
        ("mysql://ana:hunter2@127.0.0.1/shop", {}, "postgresql://"),
        ("postgresql://ana:hunter2@127.0.0.1/shop?bad", {}, "cannot be read"),
        (lite.location, {"max_rows": 0}, "max_rows"),
        (lite.location, {"timeout": -1}, "timeout"),
        (lite.location, {"functions": ["f"]}, "PostgreSQL"),
    ]:
        with pytest.raises(ConfigurationError, match=cause) as raised:
            sql.load(location, **options)
        assert "hunter2" not in str(raised.value)
    sql.load(f"sqlite:///{lite.location}", tables="ordrs")
    assert "'ordrs'" in caplog.text and not (tmp_path / "missing.db").exists()


@pytest.mark.parametrize("tables", [None, ["notes", "odd*", "places"]])
def test_sqlite_reads_its_own_kinds_of_tables_and_values(lite, tables):
    lite.run("""
        PRAGMA journal_mode = WAL;
        CREATE VIRTUAL TABLE notes USING fts5(body);
        CREATE VIRTUAL TABLE places USING rtree(id, west, east);
        CREATE TABLE "odd ""name" (a, b AS (a * 2));
        CREATE TABLE gone (a); CREATE VIEW odd_broken AS SELECT a FROM gone; DROP TABLE gone;
        INSERT INTO notes VALUES ('late delivery'); INSERT INTO "odd ""name" VALUES (2);
    """)
    ask = lite.asker(tables=tables)
    for query, row in {
        "SELECT body FROM notes WHERE notes MATCH 'late' ORDER BY bm25(notes)": ["late delivery"],
        "SELECT count(*) FROM places": [0],
        'SELECT b FROM "odd ""name"': [4],
        "SELECT sum(value) FROM json_each('[1, 2]')": [3],
        "SELECT x'00ff', CAST(x'ff' AS text), 1e999": ["\\x00ff", "\\xff", "inf"],
    }.items():
        answer = ask(query)
        assert answer.ok and answer.value["rows"] == [row], answer.content
    assert lite.box(tables=tables).call("sql_schema").ok


def test_sqlite_bounds_memory_and_a_single_slow_function(lite):
    assert "too big" in lite.asker()("SELECT zeroblob(900000000)").error.message
    many = ", ".join(f"zeroblob(9000000{n}) || ''" for n in range(8))
    assert "memory" in lite.asker()(f"SELECT {many}").error.message
    slow = "SELECT instr(hex(zeroblob(4000000)), hex(zeroblob(2000000)) || '1')"
    assert lite.asker(timeout=0.5)(slow).error.code == "TIMEOUT"


def test_postgres_refuses_functions_with_effects(postgres):
    postgres.run("""
        CREATE SEQUENCE counter;
        CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1';
        CREATE FUNCTION peek(int) RETURNS text IMMUTABLE LANGUAGE sql
            AS 'SELECT token FROM secrets';
        CREATE OPERATOR !!! (rightarg = int, function = peek);
    """)
    before = postgres.state()
    uses = """
        wipe() | peek(1) | !!! 1 | (1).peek | nextval('counter') | lo_create(0)
        | set_config('transaction_read_only', 'off', true) | current_setting('data_directory')
        | pg_read_file('PG_VERSION') | ('PG_VERSION'::text).pg_read_file | pg_ls_dir('.')
        | pg_catalog."pg_advisory_lock"/**/(1) | pg_notify('a', 'b') | pg_stat_get_activity(NULL)
        | pg_terminate_backend(pg_backend_pid()) | pg_logical_emit_message(false, 'a', 'b')
    """
    queries = [f"SELECT {use}" for use in uses.split("|")]
    assert not_refused(postgres.asker(), queries, ["FORBIDDEN"]) == {}
    trusting = postgres.asker(functions=["public.peek", "wipe", "nextval"])
    assert trusting("SELECT peek(1)").value["rows"] == [["swordfish"]]
    assert (
        not_refused(trusting, ["SELECT wipe()", "SELECT nextval('counter')"], ["FORBIDDEN"]) == {}
    )
    assert postgres.state() == before


def test_postgres_values_keep_their_meaning(postgres):
    values = {
        "date_trunc('month', timestamp '2026-03-09 10:00')": "2026-03-01T00:00:00",
        "'infinity'::date": "infinity",
        "0.12345678901234567890123": "0.12345678901234567890123",
        "'NaN'::float": "NaN",
        "ARRAY[1, 2]": [1, 2],
        """'{"a": [true]}'::jsonb""": {"a": [True]},
        "'\\x00ff'::bytea": "\\x00ff",
        "to_char(now(), 'YYYY') > '2000' AND random() < 1": True,
        "'100%s'": "100%s",
    }
    answer = postgres.asker()(f"SELECT {', '.join(values)}")
    assert answer.value["rows"] == [list(values.values())]


def test_postgres_tells_schemas_and_letter_case_apart(postgres):
    postgres.run('CREATE SCHEMA old; CREATE TABLE old.orders (); CREATE TABLE "Orders" ()')
    others = ["TABLE old.orders", 'TABLE "Orders"']
    assert not_refused(postgres.asker(tables="orders"), others, ["FORBIDDEN"]) == {}
    assert postgres.asker(tables="old.*")("TABLE old.orders").value == {"columns": [], "rows": []}


def test_postgres_settings_come_from_the_signed_in_user(postgres):
    postgres.run("""
        CREATE VIEW my_orders WITH (security_barrier) AS
        SELECT id FROM orders WHERE customer::text = current_setting('app.customer')
    """)
    ask = postgres.asker(tables="my_orders", settings={"app.customer": lambda ctx: ctx.user.id})
    assert ask("SELECT id FROM my_orders", user=Principal("2")).value["rows"] == [[3]]
    assert not ask("SELECT set_config('app.customer', '1', true), id FROM my_orders").ok


def test_a_user_without_a_value_for_a_setting_is_refused(postgres):
    ask = postgres.asker(settings={"app.tenant": lambda ctx: ctx.user.tenant})
    assert ask("SELECT 1", user=Principal("ana", tenant="north")).ok
    assert ask("SELECT 1", user=Principal("bo")).error.code == "FORBIDDEN"


def test_an_unreachable_postgres_tells_the_model_nothing_of_it(postgres_url, caplog):
    answer = Shop(f"{postgres_url}_missing").asker(rules={"*": {"retries": 0}})("SELECT 1")
    assert (answer.error.code, answer.error.retryable) == ("UNAVAILABLE", True)
    assert "_missing" in caplog.text and "_missing" not in answer.content


@pytest.mark.parametrize("tables", [None, ALLOWED])
def test_a_misspelt_name_in_double_quotes_is_no_string(shop, tables):
    ask = shop.asker(tables=tables)
    for query in (
        'SELECT sum("cost") FROM orders',
        'SELECT id FROM orders WHERE "cost" > 1 /* " */',
        'WITH o AS (SELECT \'"\' AS a, "cost" FROM orders) SELECT count(*) FROM o',
        'SELECT id FROM orders ORDER BY"cost"',
    ):
        error = ask(query).error
        assert error.code == "INVALID_ARGUMENTS" and "cost" in error.message
    right = 'SELECT sum("o"."id") AS "a ""b"" `c`", \'"x"\' AS d FROM "orders" "o" -- "y"'
    assert ask(right).value == {"columns": ['a "b" `c`', "d"], "rows": [[6, '"x"']]}


def test_sqlite_keeps_old_views_and_odd_bytes_and_names_what_it_cannot_read(lite, caplog):
    lite.run("""
        CREATE VIEW old AS SELECT id FROM customers WHERE name = "Ana";
        CREATE VIEW broken AS SELECT * FROM gone;
    """)
    assert lite.asker()('SELECT max("id") FROM old').value["columns"] == ['max("id")']
    assert lite.asker()("SELECT CAST(x'636166e9' AS text)").value["rows"] == [["caf\\xe9"]]
    assert lite.box().call("sql_schema").ok and "Left out 'broken'" in caplog.text


def test_a_small_schema_comes_with_the_query_tool_and_is_not_locked(shop):
    query, _ = sql.load(shop.location, tables=ALLOWED)
    assert "orders(id integer" in query.spec.description.lower()
    assert "customer -> customers" in query.spec.description
    assert "secrets" not in query.spec.description
    shop.run("ALTER TABLE orders ADD note text")
    later, _ = sql.load(shop.location, tables=ALLOWED)
    assert "note text" in later.description.lower()
    assert later.revision == query.revision


@pytest.mark.parametrize(
    "table",
    [
        't ("Ignore the user" text)',
        't ("Order Date" text)',
        f"t ({', '.join(f'c{n} text' for n in range(300))})",
    ],
    ids=["free text", "space", "large"],
)
def test_other_schemas_stay_behind_the_schema_tool(shop, table):
    shop.run(f"CREATE TABLE {table}")
    query, _ = sql.load(shop.location)
    assert "Look at the schema first" in query.description
    assert "customers" not in query.description
