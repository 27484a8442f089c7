import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.shared import ROOT
from tests.ui import shop
from tests.ui.pages import AgUiPage, VercelPage
from toolbound.ui import Chat


@pytest.fixture(scope="session")
def packages():
    home = ROOT / ".services/chat"
    if not (home / "installed").exists() or not shutil.which("node"):
        pytest.skip("run .ci/chat-clients first")
    return home


@pytest.fixture(scope="session")
def node(packages):
    command = ["node", Path(__file__).with_name("page.mjs"), packages]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def serve():
    """Serves an application on a port of its own, and gives its address."""

    def start(app):
        listener = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def mount(serve):
    def start(agent, **options):
        chat = Chat(agent, **{"login": shop.login, **options})
        return serve(Starlette(routes=[Mount("/api/chat", chat)])) + "/api/chat/"

    return start


@pytest.fixture(params=["ai6", "ai7", "ag-ui"])
def client(request):
    return request.param


@pytest.fixture
def open_page(node, client):
    def start(api, chat="c/1", user="ana", **options):
        kind = AgUiPage if client == "ag-ui" else VercelPage
        return kind(node, client=client, api=api, chat=chat, user=user, **options)

    return start


@pytest.fixture
def effects():
    return []


@pytest.fixture
def site(mount, open_page, client, effects):
    """Serves the shop on a script, and gives a function that opens a tab on one chat."""

    def start(scripts, **options):
        agent = shop.build(scripts, effects, **options)
        api = mount(agent, ai_sdk=7 if client == "ai7" else 6)

        def tab(**more):
            return open_page(api, **more)

        tab.api, tab.model = api, getattr(agent, "aio", agent).config.model
        return tab

    return start
