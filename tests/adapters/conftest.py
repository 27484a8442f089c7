from functools import partial

import pytest

from tests.adapters.apps import BlockingLangChain, LangChain, OpenAIAgents, PydanticAI, Script


@pytest.fixture
async def script():
    script = Script()
    await script.server.start()
    yield script
    await script.server.stop()


@pytest.fixture(params=[PydanticAI, OpenAIAgents, LangChain, BlockingLangChain])
def app_for(request, script):
    """Make an application around a toolbox, in each framework in turn."""
    return partial(request.param, script)
