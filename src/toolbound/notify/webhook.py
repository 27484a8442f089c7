"""A receiver that posts each notification to a URL, signed as Standard Webhooks."""

import base64
import binascii
from datetime import UTC, datetime

import standardwebhooks
from yarl import URL

from toolbound import connections
from toolbound.core.errors import ConfigurationError
from toolbound.notify.courier import NotDelivered
from toolbound.notify.notification import Notification
from toolbound.tools.encoding import encode_json

_HOW = "make one with: echo whsec_$(openssl rand -base64 32)"


class Webhook:
    """`secret` is base64, with or without the prefix `whsec_`."""

    runs_on_any_loop = True

    def __init__(self, url: str, secret: str) -> None:
        try:
            self._url = URL(url)
        except (ValueError, TypeError):
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ConfigurationError("a webhook needs a URL that starts with https:// or http://")
        try:
            text = secret.strip().removeprefix("whsec_").rstrip("=")
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except (binascii.Error, ValueError, TypeError, AttributeError):
            key = b""
        if not key:
            raise ConfigurationError(f"a webhook's secret is base64; {_HOW}")
        self._signer = standardwebhooks.Webhook(key)

    def __repr__(self) -> str:
        return f"Webhook({str(self._url.origin())!r})"  # the rest of a URL is often a secret

    async def __call__(self, notification: Notification) -> None:
        body, now = encode_json(notification.payload()), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": notification.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(notification.id, now, body),
        }
        proxy = connections.proxy_for(self._url)
        try:
            async with await connections.request(
                "POST", self._url, data=body.encode(), headers=headers, proxy=proxy
            ) as response:
                status = response.status
        except Exception as error:
            reason = error if isinstance(error, connections.NotConnected) else type(error).__name__
            raise NotDelivered(f"{self!r} cannot be reached: {reason}") from None
        if not 200 <= status < 300:
            raise NotDelivered(f"{self!r} answered {status}")
