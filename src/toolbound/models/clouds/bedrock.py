"""Amazon Bedrock: which of its APIs serves a model, and requests signed with SigV4."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError, MissingExtra
from toolbound.models.clouds.base import Cloud, label
from toolbound.models.credentials import Renewed
from toolbound.models.dialect import Options
from toolbound.models.endpoint import setting, signing_in
from toolbound.models.providers import Provider

_RUNTIME_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
_HOST = re.compile(r"bedrock-(mantle|runtime)(?:-fips)?\.([a-z0-9-]+)\.")
# Mantle knows a model by its plain name. Profiles, versions and ARNs belong to the runtime.
_PLAIN_NAME = re.compile(r"(anthropic|openai)\.(?!.*(:|-v\d+$)).+")
_MAKER = re.compile(r".*\b(anthropic|openai)\.")
_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}


class Bedrock(Cloud):
    extra = "bedrock"
    domains = (".amazonaws.com", ".api.aws", ".amazonaws.com.cn", ".amazonaws.eu")
    lacks = ("project",)

    signs_body = True

    def _routed(self, provider: Provider, model: str, base_url: str | None) -> Provider:
        given = self._account.credentials
        if given is not None and not (
            _is_session(given) or hasattr(given, "get_frozen_credentials")
        ):
            raise ConfigurationError(
                "credentials for Bedrock are a session of boto3 or botocore, or botocore's "
                f"Credentials; got {type(given).__name__}"
            )
        self._held = Renewed(self._find_credentials)
        self._region = ""
        is_plain = bool(_PLAIN_NAME.fullmatch(self._model_id))
        name = _MAKER.sub("", model)
        # The open models have Responses only under their plain names, and Safeguard never.
        is_gpt = name.startswith("gpt-") and (is_plain or "-oss" not in name)
        if provider.name == "bedrock-converse":
            self.url_variables = _RUNTIME_VARIABLES
        elif name.startswith("claude"):
            variables = ("ANTHROPIC_BEDROCK_BASE_URL", *_RUNTIME_VARIABLES)
            self.url_variables = ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL",) if is_plain else variables
            provider = replace(provider, dialect="anthropic", schemas="anthropic")
        elif is_gpt and "safeguard" not in name:
            self.url_variables = ("AWS_BEDROCK_BASE_URL", *(() if is_plain else _RUNTIME_VARIABLES))
            provider = replace(provider, dialect="responses", schemas="openai")
        else:
            self.url_variables = _RUNTIME_VARIABLES
        url = str(base_url or self._configured_url())
        host = _HOST.search(url)
        self._is_mantle = provider.dialect != "converse" and (
            host[1] == "mantle" if host else is_plain
        )
        if provider.dialect == "anthropic" and not (
            self._is_mantle or re.search(r"\w/anthropic", url)
        ):
            return replace(provider, dialect="invoke")
        return provider

    def adapted(self, options: Options) -> Options:
        options, settings = super().adapted(options), options.settings
        if self.provider.dialect == "converse":
            return options
        if self.provider.dialect != "invoke":
            settings = {"model": self._model_id, **settings}
        elif betas := self._headers.pop("anthropic-beta", ""):  # this API reads them in the body
            named = [*settings.get("anthropic_beta", ()), *re.findall(r"[^,\s]+", betas)]
            settings = {**settings, "anthropic_beta": list(dict.fromkeys(named))}
        return dataclasses.replace(options, model=_MAKER.sub("", options.model), settings=settings)

    async def url(self, version: str, path: str, query: str = "") -> str:
        if self.is_default:
            host = self._host(await signing_in(self._find_region()))
            self._base = urlsplit(f"https://{host}")
        base, dialect = self._base.path.rstrip("/"), self.provider.dialect
        if dialect in ("converse", "invoke"):
            model = quote(self._model_id, safe=":" if dialect == "invoke" else "")
            return self._url_at(f"{base}/model/{model}/{path.rpartition('/')[2]}")
        base = base.removesuffix(path)
        if not base.endswith("/v1"):
            maker = "/anthropic" if dialect == "anthropic" else "/openai"
            base = base.removesuffix(maker) + ("" if "gpt-oss" in self._model_id else maker) + "/v1"
        return self._url_at(base + path)

    def _host(self, region: str) -> str:
        if self._is_mantle:
            return f"bedrock-mantle.{region}.api.aws"
        fips = "-fips" if setting("AWS_USE_FIPS_ENDPOINT").lower() == "true" else ""
        domain = _DOMAINS.get(region.partition("-")[0], "amazonaws.com")
        return f"bedrock-runtime{fips}.{region}.{domain}"

    async def _find_region(self) -> str:
        if not self._region:
            host = None if self.is_default else _HOST.search(self.host)
            arn = re.match(r"arn:[^:]*:[^:]*:([^:]+):", self._model_id)
            region = self._account.region or (host and host[2]) or (arn and arn[1])
            self._region = label(region or await in_thread(self._configured_region), "region")
        return self._region

    def _configured_region(self) -> str:
        given, region = self._account.credentials, ""
        # botocore itself reads only the second variable.
        from_variables = setting("AWS_REGION", "AWS_DEFAULT_REGION")
        if hasattr(given, "region_name"):
            region = given.region_name
        elif _is_session(given):
            region = given.get_config_variable("region")
        elif not from_variables:
            with contextlib.suppress(MissingExtra):  # a key needs no library, only the region
                region = self._library("botocore.session").Session().get_config_variable("region")
        if not (region or from_variables):
            raise ConfigurationError("Bedrock needs a region: set AWS_REGION, or pass region=")
        return region or from_variables

    def _find_credentials(self) -> Any:
        source = self._account.credentials or self._library("botocore.session").Session()
        if (found := source.get_credentials() if _is_session(source) else source) is None:
            raise ConfigurationError(
                "no AWS credentials were found: sign in to AWS, set AWS_BEARER_TOKEN_BEDROCK, "
                "or pass credentials= or api_key= to Model"
            )
        return found

    def _forget(self) -> None:
        self._held.discard()

    async def _sign_in(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        await self._find_region()
        credentials = await self._held.get()
        # botocore may renew the credentials as they are read, and a large body takes time to hash.
        return await in_thread(lambda: self._signature(credentials, method, url, body, headers))

    def _signature(
        self, credentials: Any, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        frozen = credentials.get_frozen_credentials()
        added = {"x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())}
        if frozen.token:
            added["x-amz-security-token"] = frozen.token
        request = self._library("botocore.awsrequest").AWSRequest(
            method, url, {**headers, **added}, body
        )
        request.context["timestamp"] = added["x-amz-date"]
        service = "bedrock-mantle" if self._is_mantle else "bedrock"
        signer = self._library("botocore.auth").SigV4Auth(frozen, service, self._region)
        # These are the steps of `add_auth`, which writes the session's token to the debug log.
        signed = signer.string_to_sign(request, signer.canonical_request(request))
        added["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, "
            f"SignedHeaders={signer.signed_headers(signer.headers_to_sign(request))}, "
            f"Signature={signer.signature(signed, request)}"
        )
        return added


def _is_session(source: Any) -> bool:
    return hasattr(source, "get_credentials")
