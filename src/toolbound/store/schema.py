"""The tables, and the migrations that lead to them. Add a migration; never edit a released one."""

from toolbound.core.errors import StoreError
from toolbound.store.database import Sql

# `facts` is the journal. The other tables of a conversation are indexes into it, which
# `indexes.py` and `guard_indexes.py` keep up in the same transaction. A `seq` is a fact's position.
# The later ones have a prefix, so that an upgrade meets no table of an application's own.
# Each database replaces BLOB with its own name for bytes.
MIGRATIONS = [
    """
    CREATE TABLE conversations (
        id BIGINT PRIMARY KEY, name TEXT NOT NULL, user_id TEXT NOT NULL, tenant TEXT NOT NULL,
        seq BIGINT NOT NULL DEFAULT 0, updated DOUBLE PRECISION NOT NULL, worker TEXT, token TEXT,
        UNIQUE (tenant, user_id, name));

    CREATE TABLE facts (
        conversation BIGINT NOT NULL, seq BIGINT NOT NULL, root TEXT NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (conversation, seq));
    CREATE INDEX facts_of_run ON facts (root, seq);

    CREATE TABLE runs (
        id TEXT PRIMARY KEY, conversation BIGINT NOT NULL, root TEXT NOT NULL,
        tenant TEXT NOT NULL, user_id TEXT NOT NULL, kind TEXT NOT NULL, agent TEXT NOT NULL,
        model TEXT NOT NULL DEFAULT '', toolset TEXT NOT NULL DEFAULT '', prompt TEXT NOT NULL,
        status TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, ended DOUBLE PRECISION,
        wake_at DOUBLE PRECISION, cancelling INTEGER NOT NULL DEFAULT 0,
        steps BIGINT NOT NULL DEFAULT 0, calls BIGINT NOT NULL DEFAULT 0,
        input_tokens BIGINT NOT NULL DEFAULT 0, output_tokens BIGINT NOT NULL DEFAULT 0,
        cached_tokens BIGINT NOT NULL DEFAULT 0, cache_write_tokens BIGINT NOT NULL DEFAULT 0,
        cost DOUBLE PRECISION);
    CREATE INDEX runs_by_time ON runs (created);
    CREATE INDEX runs_of_conversation ON runs (conversation);
    CREATE INDEX runs_due ON runs (wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX runs_cancelling ON runs (id) WHERE cancelling = 1;

    CREATE TABLE calls (
        id TEXT PRIMARY KEY, run TEXT NOT NULL, conversation BIGINT NOT NULL, seq BIGINT NOT NULL,
        tool TEXT NOT NULL, version TEXT NOT NULL, status TEXT NOT NULL, code TEXT, applied TEXT,
        attempts INTEGER NOT NULL, seconds DOUBLE PRECISION NOT NULL,
        created DOUBLE PRECISION NOT NULL, worker TEXT);
    CREATE INDEX calls_of_conversation ON calls (conversation);
    CREATE INDEX calls_open ON calls (status, created) WHERE status <> 'finished';

    CREATE TABLE results (
        call_id TEXT PRIMARY KEY, conversation BIGINT NOT NULL, body BLOB NOT NULL);
    CREATE INDEX results_of_conversation ON results (conversation);

    CREATE TABLE toolsets (digest TEXT PRIMARY KEY, body BLOB NOT NULL);

    CREATE TABLE write_keys (
        digest TEXT NOT NULL, claim INTEGER NOT NULL, call_id TEXT NOT NULL, owner TEXT NOT NULL,
        fingerprint TEXT NOT NULL, applied TEXT, worker TEXT, PRIMARY KEY (digest, claim));

    CREATE TABLE rate_uses (
        bucket TEXT NOT NULL, number BIGINT NOT NULL, used DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (bucket, number));

    CREATE TABLE workers (
        id TEXT PRIMARY KEY, alive_until DOUBLE PRECISION NOT NULL, announced_to TEXT);

    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    """
    ALTER TABLE conversations ADD COLUMN tainted_at BIGINT;
    ALTER TABLE conversations ADD COLUMN tainted_by TEXT;
    ALTER TABLE conversations ADD COLUMN has_history INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD COLUMN pruned_until BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD COLUMN erasures BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD COLUMN answered_at BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD COLUMN answered DOUBLE PRECISION NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD COLUMN is_from_format_1 INTEGER NOT NULL DEFAULT 0;

    ALTER TABLE facts ADD COLUMN top_call TEXT NOT NULL DEFAULT '';
    DROP INDEX facts_of_run;
    CREATE INDEX facts_of_run ON facts (root, top_call, seq);

    ALTER TABLE runs ADD COLUMN seq BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN earlier_toolsets TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD COLUMN answered_at BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN answered DOUBLE PRECISION NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN is_damaged INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN background_calls INTEGER NOT NULL DEFAULT 0;
    DROP INDEX runs_of_conversation;
    CREATE INDEX runs_of_conversation ON runs (conversation, seq);
    CREATE INDEX runs_open_in_toolbox ON runs (conversation, agent, created)
        WHERE kind <> 'agent' AND ended IS NULL;
    CREATE INDEX runs_waiting_children ON runs (conversation)
        WHERE status = 'waiting' AND root <> id;

    ALTER TABLE calls ADD COLUMN parent TEXT;
    DROP INDEX calls_of_conversation;
    CREATE INDEX calls_of_conversation ON calls (conversation, seq);

    CREATE TABLE journal_writes (
        call_id TEXT PRIMARY KEY, conversation BIGINT NOT NULL, scope TEXT NOT NULL,
        tool TEXT NOT NULL, identity TEXT NOT NULL, seq BIGINT NOT NULL, details BLOB NOT NULL,
        status TEXT NOT NULL, worker TEXT, known_at BIGINT NOT NULL DEFAULT 0,
        told_at BIGINT, is_late INTEGER NOT NULL DEFAULT 0, has_notice INTEGER NOT NULL DEFAULT 0,
        repeats INTEGER NOT NULL DEFAULT 0, is_passed INTEGER NOT NULL DEFAULT 0, alias TEXT);
    CREATE INDEX writes_in_order ON journal_writes (conversation, scope, seq);
    CREATE INDEX writes_by_identity ON journal_writes (conversation, identity, seq);
    CREATE INDEX writes_by_alias ON journal_writes (conversation, alias, seq)
        WHERE alias IS NOT NULL;
    CREATE INDEX writes_in_doubt ON journal_writes (conversation, scope, tool)
        WHERE status IN ('started', 'unknown');
    CREATE INDEX writes_with_notice ON journal_writes (conversation, scope) WHERE has_notice = 1;

    ALTER TABLE write_keys ADD COLUMN exact TEXT;
    ALTER TABLE write_keys ADD COLUMN is_alias INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE write_keys ADD COLUMN idempotency_key TEXT;
    ALTER TABLE write_keys ADD COLUMN timeout DOUBLE PRECISION NOT NULL DEFAULT 30;
    ALTER TABLE write_keys ADD COLUMN freed_by TEXT;
    ALTER TABLE write_keys ADD COLUMN then_frees TEXT;
    CREATE INDEX write_keys_of_format_1 ON write_keys (fingerprint) WHERE exact IS NULL;

    CREATE TABLE journal_questions (
        call_id TEXT PRIMARY KEY, conversation BIGINT NOT NULL, seq BIGINT NOT NULL,
        root TEXT NOT NULL, top_call TEXT NOT NULL, scope TEXT NOT NULL, tool TEXT NOT NULL,
        identity TEXT NOT NULL, edited TEXT, write_key TEXT, is_ahead INTEGER NOT NULL,
        tenant TEXT NOT NULL, user_id TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, can_carry INTEGER NOT NULL);
    CREATE INDEX questions_by_identity ON journal_questions (conversation, identity);
    CREATE INDEX questions_by_edit ON journal_questions (conversation, edited)
        WHERE edited IS NOT NULL;
    CREATE INDEX questions_by_key ON journal_questions (write_key) WHERE write_key IS NOT NULL;
    CREATE INDEX questions_asked_ahead ON journal_questions (root) WHERE is_ahead = 1;
    CREATE INDEX questions_by_time ON journal_questions (created, seq) WHERE status = 'waiting';
    CREATE INDEX questions_of_tenant ON journal_questions (tenant, created, seq)
        WHERE status = 'waiting';
    CREATE INDEX questions_of_user ON journal_questions (tenant, user_id, created, seq)
        WHERE status = 'waiting';

    CREATE TABLE journal_deferred (
        call_id TEXT PRIMARY KEY, conversation BIGINT NOT NULL, seq BIGINT NOT NULL,
        root TEXT NOT NULL, top_call TEXT NOT NULL, scope TEXT NOT NULL, tool TEXT NOT NULL,
        tenant TEXT NOT NULL, user_id TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, is_write INTEGER NOT NULL,
        is_background INTEGER NOT NULL);
    CREATE INDEX deferred_of_conversation ON journal_deferred (conversation, scope, expires);
    CREATE INDEX deferred_by_time ON journal_deferred (created, seq);
    CREATE INDEX deferred_of_tenant ON journal_deferred (tenant, created, seq);
    CREATE INDEX deferred_of_user ON journal_deferred (tenant, user_id, created, seq);

    CREATE TABLE journal_budgets (account TEXT PRIMARY KEY, uses BIGINT NOT NULL);

    CREATE TABLE journal_budget_uses (
        account TEXT NOT NULL, number BIGINT NOT NULL, used DOUBLE PRECISION NOT NULL,
        call_id TEXT, amount TEXT NOT NULL, is_counted INTEGER NOT NULL, total TEXT NOT NULL,
        PRIMARY KEY (account, number));
    CREATE INDEX budget_uses_by_time ON journal_budget_uses (account, used, number);
    CREATE INDEX budget_uses_of_call ON journal_budget_uses (call_id) WHERE call_id IS NOT NULL;

    CREATE TABLE journal_outbox (
        conversation BIGINT NOT NULL, seq BIGINT NOT NULL, sender TEXT NOT NULL,
        due DOUBLE PRECISION NOT NULL, attempts INTEGER NOT NULL, PRIMARY KEY (conversation, seq));
    CREATE INDEX outbox_due ON journal_outbox (sender, due);

    CREATE TABLE journal_remembered (
        conversation BIGINT NOT NULL, scope TEXT NOT NULL, tool TEXT NOT NULL, kind TEXT NOT NULL,
        PRIMARY KEY (conversation, scope, tool, kind));

    CREATE TABLE journal_receipts (
        conversation BIGINT NOT NULL, digest TEXT NOT NULL, root TEXT NOT NULL,
        call_id TEXT NOT NULL, PRIMARY KEY (conversation, digest));

    CREATE TABLE journal_secrets (
        conversation BIGINT NOT NULL, digest TEXT NOT NULL, seq BIGINT NOT NULL,
        body BLOB NOT NULL, PRIMARY KEY (conversation, digest))
    """,
    """
    CREATE TABLE journal_attachments (
        conversation BIGINT NOT NULL, digest TEXT NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (conversation, digest));

    CREATE TABLE journal_followers (
        conversation BIGINT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);

    CREATE TABLE journal_pieces (
        conversation BIGINT NOT NULL, token TEXT NOT NULL, number BIGINT NOT NULL,
        body BLOB NOT NULL, PRIMARY KEY (conversation, token, number));

    ALTER TABLE conversations ADD COLUMN searchable BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN is_dry INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN is_uneven INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE calls ADD COLUMN approvers TEXT NOT NULL DEFAULT '';

    CREATE TABLE journal_words (
        term TEXT NOT NULL, conversation BIGINT NOT NULL, run BIGINT NOT NULL, part TEXT NOT NULL,
        PRIMARY KEY (term, conversation, run, part)) WITHOUT ROWID;
    CREATE INDEX words_of_conversation ON journal_words (conversation)
    """,
]
FORMAT = len(MIGRATIONS)


def stored_format(sql: Sql) -> int:
    found: int = sql.execute("SELECT COALESCE(MAX(version), 0) FROM store_format").fetchone()[0]
    if found > FORMAT:
        raise StoreError(
            f"this store has format {found} and this toolbound reads up to {FORMAT}: upgrade "
            "toolbound"
        )
    return found


def migrate(sql: Sql) -> None:
    """Bring a store up to date. The caller holds a lock that keeps other processes out."""
    sql.execute("CREATE TABLE IF NOT EXISTS store_format (version INTEGER PRIMARY KEY)")
    found = stored_format(sql)
    for version, migration in enumerate(MIGRATIONS[found:], start=found + 1):
        for statement in migration.split(";"):
            sql.execute(statement)
        sql.execute("INSERT INTO store_format VALUES (?)", (version,))
    if 0 < found < FORMAT:
        from toolbound.store.upgrade import index_format_1, index_format_2

        for index in (index_format_1, index_format_2)[found - 1 :]:
            index(sql)
