import pytest

from tests.local import tiny


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBOUND_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def folder(tmp_path, cache):
    return str(tiny.write_model(tmp_path / "tiny"))
