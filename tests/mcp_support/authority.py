"""An authorization server on loopback, whose user says yes to everything."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.user, self.lifetime = "ana", 3600
        self.clients = {"ours": "its-secret"}
        self.codes, self.refresh_tokens, self.grants = {}, {}, []

    def token(self, key=None, algorithm="ES256", **claims):
        claims = {"iss": self.url, "sub": self.user, "exp": time.time() + 3600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.encode(claims, key, algorithm, {"kid": "one"})

    def answer(self, path, given):
        """Return a status and a body, or 302 and where to go."""
        if path == "/.well-known/oauth-authorization-server":
            ends = ("authorization", "token", "registration", "revocation")
            return 200, {
                "issuer": self.url,
                "jwks_uri": f"{self.url}/keys",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                **{f"{name}_endpoint": f"{self.url}/{name}" for name in ends},
            }
        if path == "/keys":
            key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return 200, {"keys": [key | {"kid": "one"}]}
        if path == "/registration":
            self.clients[client := secrets.token_hex(4)] = None
            return 201, given | {"client_id": client, "token_endpoint_auth_method": "none"}
        if path == "/authorization":
            self.codes[code := secrets.token_hex(8)] = given | {"sub": self.user}
            return (
                302,
                f"{given['redirect_uri']}?{urlencode({'code': code, 'state': given['state']})}",
            )
        if path == "/revocation":
            self.refresh_tokens.pop(given["token"], None)
            return 200, {}
        return self.grant(given) if path == "/token" else (404, {})

    def grant(self, given):
        if self.clients.get(given.get("client_id"), "") != given.get("client_secret"):
            return 401, {"error": "invalid_client"}
        if given["grant_type"] == "refresh_token":
            asked = self.refresh_tokens.pop(given["refresh_token"], None)
        elif asked := self.codes.pop(given["code"], None):
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(given["code_verifier"].encode()).digest()
            )
            asked = asked if proof.decode().rstrip("=") == asked["code_challenge"] else None
        if not asked:
            return 400, {"error": "invalid_grant"}
        self.grants.append((given["grant_type"], given["client_id"]))
        self.refresh_tokens[refresh := secrets.token_hex(8)] = asked
        claims = {"sub": asked["sub"], "aud": asked["resource"], "scope": asked.get("scope", "")}
        token = self.token(**claims, exp=time.time() + self.lifetime, jti=refresh)
        # It claims an hour whatever the token says, so only the MCP server finds it expired.
        body = {"access_token": token, "refresh_token": refresh, "expires_in": 3600}
        return 200, body | {"token_type": "Bearer"}

    @contextmanager
    def serving(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.authority, self.url = self, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        text = self.rfile.read(int(self.headers["content-length"] or 0)).decode() or url.query
        given = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        status, body = self.server.authority.answer(url.path, given)
        self.send_response(status)
        self.send_header(
            *(("location", body) if status == 302 else ("content-type", "application/json"))
        )
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
