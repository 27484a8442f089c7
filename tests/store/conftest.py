import pytest


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def any_store(request, tmp_path):
    """A value for `store=`. The store's own tests also run through a pooler."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["postgres", "pgbouncer"])
def server_url(request):
    """An empty PostgreSQL database, reached directly and through a pooler."""
    return request.getfixturevalue(f"{request.param}_url")
