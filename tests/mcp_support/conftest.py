import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home of the test's own, in whose project `shop` it runs."""
    folder = tmp_path / "home"
    (folder / "shop").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(folder / "shop")
    return folder
