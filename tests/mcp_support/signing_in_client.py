"""Runs the conformance suite's `auth/` scenarios: `python signing_in_client.py SUITE...`.

The client acts as a user does, who runs the `toolbound mcp login` that an error names and tries
again. Each is a fork of this process, since starting Python would take most of the time."""

import asyncio
import json
import os
import re
import shlex
import socketserver
import subprocess
import sys
import tempfile
import urllib.request
import webbrowser
from contextlib import suppress
from pathlib import Path

from mcp.client.oauth import ClientCredentialsAuth, InMemoryOAuthStore, OAuthApp

from toolbound import Toolbox, mcp
from toolbound.cli import main as toolbound

CLIENT_DOCUMENT = "https://conformance-test.local/client-metadata.json"  # only compared
HAND_OVER = """import json, os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as fork:
    fork.sendall(json.dumps([sys.argv[2], dict(os.environ)]).encode() + b"\\n")
    told = fork.recv(4096).decode()
sys.exit(0 if told == "ok" else told)
"""


class Browser(webbrowser.BaseBrowser):
    def open(self, url, *_):
        with suppress(OSError):
            urllib.request.urlopen(url).read()
        return True


def refusal(client):
    try:
        with client:
            results = [Toolbox(client, store=":memory:").call(each.name) for each in client]
    except mcp.ServerUnavailable as error:
        return str(error)
    return " ".join(result.error.message for result in results if result.error)


def sign_in_and_call(url, oauth):
    servers = Path.home() / "servers.json"
    servers.write_text(json.dumps({"mcpServers": {"crm": {"url": url, "oauth": oauth}}}))
    done = []
    while command := re.search(r"run 'toolbound (.*?)'", told := refusal(mcp.load(servers))):
        if done.count(command[1]) == 2:
            break
        done.append(command[1])
        sys.argv[1:] = [*command[1].split(), "--config", str(servers)]
        try:
            toolbound()
        except SystemExit as leaving:
            if leaving.code:
                return "The sign-in failed."
    return told


def as_a_service(url, given):
    unknown = OAuthApp("test", store=InMemoryOAuthStore()).auth(url, user_id="test")
    issuer = asyncio.run(unknown.discover()).authorization_server.issuer
    client = {name: given[name] for name in ("client_id", "client_secret")}
    auth = ClientCredentialsAuth(url, issuer=issuer, scopes=[], **client)
    return refusal(mcp.connect(url, auth=auth))


def run(scenario, url, given):
    if scenario == "auth/client-credentials-basic":
        return as_a_service(url, given)
    if scenario == "auth/basic-cimd":
        return sign_in_and_call(url, {"clientMetadataUrl": CLIENT_DOCUMENT})
    client = {name: given[name] for name in ("client_id", "client_secret") if name in given}
    return sign_in_and_call(url, client or None) if scenario.startswith("auth/") else "Not ours."


class Scenario(socketserver.StreamRequestHandler):
    def handle(self):
        url, variables = json.loads(self.rfile.readline())
        with tempfile.TemporaryDirectory() as home:
            os.environ["HOME"] = home
            given = json.loads(variables.get("MCP_CONFORMANCE_CONTEXT", "{}"))
            told = run(variables["MCP_CONFORMANCE_SCENARIO"], url, given)
        self.wfile.write(told.encode() or b"ok")


def main(suite):
    webbrowser.register("test", Browser, preferred=True)
    with socketserver.ForkingTCPServer(("127.0.0.1", 0), Scenario) as server:
        server.timeout, port = 0.05, server.server_address[1]
        client = shlex.join([sys.executable, "-IS", "-c", HAND_OVER, str(port)])
        with subprocess.Popen([*suite, "--command", client]) as running:
            while running.poll() is None:
                server.handle_request()


if __name__ == "__main__":
    main(sys.argv[1:])
