"""An OpenAPI document: its version, its local references and its servers."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.values import clean
from toolbound.schema.loose import Unusable, items, mapping, strings, text

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
MAX_HOPS = 50


class Document:
    def __init__(self, root: Any, name: str, url: str = "") -> None:
        version = mapping(root).get("openapi") or mapping(root).get("swagger")
        if not isinstance(version, str | int | float):
            raise ConfigurationError(
                f'{name} is not an OpenAPI document: it has no "openapi" or "swagger" version'
            )
        self.version = str(version).strip()
        if self.version.partition(".")[0] not in ("2", "3"):
            raise ConfigurationError(
                f"{name} is of version {self.version[:20]}; Swagger 2.0 and OpenAPI 3 can be read"
            )
        if not isinstance(root.get("paths") or {}, dict):
            raise ConfigurationError(f'{name}: "paths" must map each path to its operations')
        self.root: JsonObject = root
        self.name, self.url = name, url
        self.is_swagger = self.version.startswith("2")
        self._components = mapping(root.get("components"))

    def paths(self) -> Iterator[tuple[str, Any]]:
        try:
            paths = self.resolved(self.root.get("paths"))
        except Unusable as fault:
            raise ConfigurationError(f'{self.name}, "paths": {fault}') from None
        for path, item in paths.items():
            if not path.startswith("x-"):
                yield clean(path), item

    def target(self, reference: Any) -> Any:
        """What one reference points at. No other file or URL is ever opened."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            raise Unusable(
                f"the reference {str(reference)[:200]!r} leads out of the document; "
                "bundle it into one file"
            )
        steps = [unquote(s).replace("~1", "/").replace("~0", "~") for s in reference.split("/")[1:]]
        if len(steps) == 2 and steps[0] in ("definitions", "$defs") and steps[0] not in self.root:
            steps = ["components", "schemas", steps[1]]  # left over from a conversion
        node: Any = self.root if steps else None
        try:
            for step in steps:
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            node = None
        if not isinstance(node, dict | bool):
            raise Unusable(f"the reference {reference[:200]!r} leads nowhere")
        return node

    def resolved(self, node: Any) -> JsonObject:
        """A parameter, a body or a path, wherever it is written. Keys beside a reference win."""
        found = mapping(node)
        for _ in range(MAX_HOPS):
            if "$ref" not in found:
                return found
            own = {key: value for key, value in found.items() if key != "$ref"}
            found = mapping(self.target(found["$ref"])) | own
        raise Unusable("its references go round in a circle")

    def security_schemes(self) -> JsonObject:
        return mapping(
            self._components.get("securitySchemes") or self.root.get("securityDefinitions")
        )

    def server(self, *within: JsonObject) -> str:
        """The first server that these parts name, or else the document."""
        if self.is_swagger:
            host, path = text(self.root.get("host")), text(self.root.get("basePath"))
            schemes = strings(self.root.get("schemes")) or [self.url.partition(":")[0]]
            scheme = "http" if "http" in schemes and "https" not in schemes else "https"
            named = (f"{scheme}://{host}/" if host else "/") + path.lstrip("/")
        else:
            servers = (s for part in (*within, self.root) for s in items(part.get("servers")))
            server = mapping(next(servers, None))
            variables = mapping(server.get("variables"))
            named = PLACEHOLDER.sub(
                lambda found: str(mapping(variables.get(found[1])).get("default", found[0])),
                text(server.get("url")) or "/",
            )
        return urljoin(self.url, named)
