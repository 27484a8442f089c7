"""An OpenAPI document: its version, its references and its servers."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.values import clean
from toolbound.openapi.files import Folder
from toolbound.schema.loose import Unusable, items, mapping, strings, text
from toolbound.schema.walk import descend, pointer_steps

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
MAX_HOPS = 50


class Document:
    def __init__(self, root: Any, name: str, url: str = "", folder: Folder | None = None) -> None:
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
        self._folder = folder

    def paths(self) -> Iterator[tuple[str, Any]]:
        try:
            paths = self.resolved(self.root.get("paths"))
        except Unusable as fault:
            raise ConfigurationError(f'{self.name}, "paths": {fault}') from None
        for path, item in paths.items():
            if not path.startswith("x-"):
                yield clean(path), item

    def target(self, reference: Any, hops: int = 0) -> Any:
        """Return what one reference points at. No URL is ever opened."""
        if not isinstance(reference, str):
            raise Unusable(f"the reference {str(reference)[:200]} is not text")
        address, steps = reference.partition("#")[0], pointer_steps(reference)
        steps = [] if address and steps == [""] else steps  # "Pet.yaml#/" means the whole file
        node: Any = self.root if steps else None
        if address and not self._folder:
            raise Unusable(
                f"the reference {reference[:200]!r} leads out of the document; "
                "load it from a local file, or bundle it into one"
            )
        if address and self._folder:
            is_anchor = not steps and reference.partition("#")[2].strip("/")
            node = None if is_anchor else self._folder.content(address)
        if (
            len(steps) == 2
            and steps[0] in ("definitions", "$defs")
            and not descend(node, steps[:1])
        ):
            steps = ["components", "schemas", steps[1]]  # left over from a conversion
        for step in steps:
            # A whole section may stand in a file of its own.
            if "$ref" in mapping(node) and step not in node and hops < MAX_HOPS:
                node = self.target(node["$ref"], hops + 1)
            node = descend(node, [step])
        if not isinstance(node, dict | bool):
            raise Unusable(f"the reference {reference[:200]!r} leads nowhere")
        return node

    def resolved(self, node: Any) -> JsonObject:
        """Follow a parameter, a body or a path to where it is written. Keys on the way win."""
        found = mapping(node)
        for _ in range(MAX_HOPS):
            if "$ref" not in found:
                return found
            own = {key: value for key, value in found.items() if key != "$ref"}
            found = mapping(self.target(found["$ref"])) | own
        raise Unusable("its references go round in a circle")

    def security_schemes(self) -> JsonObject:
        try:
            schemes = self.resolved(self.root.get("components")).get("securitySchemes")
            return self.resolved(schemes or self.root.get("securityDefinitions"))
        except Unusable as fault:
            raise ConfigurationError(f"{self.name}, its security schemes: {fault}") from None

    def server(self, *within: JsonObject) -> str:
        """Return the first server that these parts name, or else the document's."""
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
