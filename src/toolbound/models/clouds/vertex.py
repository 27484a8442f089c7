"""Google's Vertex AI: Gemini and Claude under a project, with a token from google-auth."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError
from toolbound.models.anthropic import Anthropic
from toolbound.models.clouds.base import Cloud, label
from toolbound.models.credentials import Renewed
from toolbound.models.dialect import Options
from toolbound.models.endpoint import bearer, setting, signing_in
from toolbound.models.providers import Provider

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROJECT = r"[A-Za-z0-9_-][A-Za-z0-9_.:-]*"  # an old one has its company's domain before a colon


class Vertex(Cloud):
    extra = "vertex"
    domains = (".googleapis.com",)

    def _routed(self, provider: Provider, model: str, base_url: str | None) -> Provider:
        account = self._account
        if account.credentials is not None and not hasattr(account.credentials, "before_request"):
            kind = type(account.credentials).__name__
            raise ConfigurationError(f"credentials for Vertex AI come from google-auth; got {kind}")
        self._found = Renewed(self._find_credentials)
        self._valid = Renewed(self._refresh, lambda credentials: credentials.valid)
        self._was_refused = False
        self._is_claude = model.rpartition("/")[2].startswith("claude")
        projects, regions = ["GOOGLE_CLOUD_PROJECT"], ["GOOGLE_CLOUD_LOCATION"]
        self.url_variables = ("GOOGLE_VERTEX_BASE_URL",)
        if self._is_claude:
            projects.insert(0, "ANTHROPIC_VERTEX_PROJECT_ID")
            regions.insert(0, "CLOUD_ML_REGION")
            self.url_variables = ("ANTHROPIC_VERTEX_BASE_URL",)
            provider = replace(provider, dialect="anthropic", schemas="anthropic")
        named = re.match("projects/([^/]+)/locations/([^/]+)/", self._model_id)
        self._project = named[1] if named else account.project or setting(*projects)
        self._region = named[2] if named else account.region or setting(*regions)
        # As in Google's SDK, a key from the environment counts only if nothing names a project.
        is_named = self._is_claude or self._project or self._region
        return replace(provider, key_variables=()) if is_named else provider

    def adapted(self, options: Options) -> Options:
        options, settings = super().adapted(options), options.settings
        self._streams = options.stream
        if self._is_claude:
            version = Anthropic.headers["anthropic-version"]
            settings = {"model": None, "anthropic_version": version, **settings}
        model = options.model.rpartition("/")[2]
        return dataclasses.replace(options, model=model, settings=settings)

    async def url(self, version: str, path: str, query: str = "") -> str:
        # A key belongs to a project already: that is Google's express mode.
        is_express = self._takes_key() and not (self._account.project or self._account.region)
        is_express &= not self._model_id.startswith("projects/")
        region = label("global" if is_express else self._region or "global", "region")
        if self.is_default:
            self._base = urlsplit(f"https://{_host(region)}")
        base = self._base.path.rstrip("/")
        if not re.search(r"/v\d\w*(/projects/.*)?$", base):
            base += "/v1" if self._is_claude else "/v1beta1"
        if not (is_express or "/projects/" in base):
            base += f"/projects/{await self._find_project()}/locations/{region}"
        if not self._is_claude:
            action = path.rpartition(":")[2]
        else:
            action = "streamRawPredict" if self._streams else "rawPredict"
        return self._url_at(f"{base}/{quote(self._resource(), safe='/@')}:{action}", query)

    async def sign(
        self, method: str, url: str, body: bytes, defaults: Mapping[str, str]
    ) -> dict[str, str]:
        defaults = {name: value for name, value in defaults.items() if name != "anthropic-version"}
        return await super().sign(method, url, body, defaults)  # the version is in the body

    def _resource(self) -> str:
        name = re.sub("^(projects/[^/]+/locations/[^/]+|models)/", "", self._model_id)
        if name.startswith(("publishers/", "endpoints/")):
            return name
        publisher, _, model = name.rpartition("/")
        publisher = publisher or ("anthropic" if self._is_claude else "google")
        return f"publishers/{publisher}/models/{model}"

    def _takes_key(self) -> bool:
        """Tell whether the request has an API key. What a function gives is an access token."""
        if self._is_claude or self._account.credentials is not None:
            return False
        if self._api_key is None:
            return self._may_use_environment and bool(setting(*self.provider.key_variables))
        return isinstance(self._api_key, str)

    def _key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if self._takes_key() else bearer(key)

    async def _find_project(self) -> str:
        project = self._project
        signs_in = self._api_key is None and self._may_use_environment
        if not project and (signs_in or self._account.credentials is not None):
            _, project = await signing_in(self._found.get())
        if not project:
            raise ConfigurationError(
                "Vertex AI needs a project: set GOOGLE_CLOUD_PROJECT, or pass project="
            )
        return label(project, "project", _PROJECT)

    def _find_credentials(self) -> tuple[Any, str]:
        if (given := self._account.credentials) is not None:
            scoped = self._library("google.auth.credentials").with_scopes_if_required(given, SCOPES)
            return scoped, getattr(given, "project_id", "")
        missing = self._library("google.auth.exceptions").DefaultCredentialsError
        try:
            credentials, project = self._library("google.auth").default(scopes=SCOPES)
        except missing:
            raise ConfigurationError(
                "no usable Google credentials were found: run `gcloud auth application-default "
                "login`, check GOOGLE_APPLICATION_CREDENTIALS, or pass credentials= to Model"
            ) from None
        return credentials, project

    def _refresh(self) -> Any:
        credentials = self._source
        was_refused, self._was_refused = self._was_refused, False
        if was_refused or not credentials.valid:
            try:
                credentials.refresh(self._library("google.auth.transport.requests").Request())
            except Exception:
                self._found.discard()  # the user may sign in again while this process runs
                raise
        return credentials

    def _forget(self) -> None:
        self._was_refused = True
        self._valid.discard()

    async def _sign_in(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        self._source, _ = await self._found.get()
        added: dict[str, str] = {}
        (await self._valid.get()).apply(added)
        if self._is_claude:  # Anthropic's SDK names no project for the quota
            added.pop("x-goog-user-project", None)
        return added


def _host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return f"{region}-aiplatform.googleapis.com".removeprefix("global-")
