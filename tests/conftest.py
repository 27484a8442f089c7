import gc
import os
import signal

import pytest
from hypothesis import settings

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    LANGSMITH_TRACING="false",
    AGNO_TELEMETRY="false",
    ORT_DISABLE_TELEMETRY="1",
    TOOLBOUND_EXIT_SECONDS="1",  # some tests leave a write hanging for good
    TOOLBOUND_SEARCH="lexical",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# A shell starts a background job with Ctrl-C ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.services"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """The default store of each test, and of the processes that it starts."""
    path = tmp_path / "default-store" / "store.db"
    monkeypatch.setenv("TOOLBOUND_STORE", str(path))
    return path


def pytest_collection_finish():
    # The frameworks and SDKs bring 800,000 objects, which each full collection would walk again.
    gc.freeze()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TOOLBOUND_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA test was skipped, and TOOLBOUND_TEST_NO_SKIPS is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
