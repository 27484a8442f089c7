"""Two ways to get text out of a local model, with no agent."""

import pytest

from toolbound.core.messages import UserMessage
from toolbound.models.base import Request
from toolbound.models.local import LocalModel
from toolbound.models.local.engine import OutOfTokens
from toolbound.models.local.job import Job


class Heard(list):
    text = list.append


def written(engine, prompt, limit=30):
    text = []
    with pytest.raises(OutOfTokens):
        text += (piece.text for piece in engine.write(Job(), prompt, limit))
    return "".join(text)


async def complete(folder, text, heard=None, max_tokens=20, **request):
    model = LocalModel(folder, max_tokens=max_tokens, threads=1)
    request = Request([UserMessage(text)], **request)
    return await model.complete(request, Heard() if heard is None else heard)
