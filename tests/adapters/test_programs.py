"""A toolbox's programs in each framework."""

import json

from tests.boundary.common import recorder
from toolbound import Toolbox


async def test_a_program_pauses_its_framework_and_shows_the_stubs_that_its_user_may_see(
    app_for, script
):
    (note, noted), (pay, paid) = recorder("note"), recorder("pay", approval="always")
    app = app_for(Toolbox([note, pay, recorder("wipe", scopes={"admin"})[0]], programs=True))
    code = "await note()\n[await pay(to=to) for to in 'ab']"
    stop = await app.say("Pay", [("run_program", {"code": code})])
    for _ in range(2):
        stop = await app.resume(stop, True)
    assert (script.results, noted, paid) == (["[1,2]"], [""], ["a", "b"])
    declared = json.dumps(script.last_request["tools"])
    assert "async def pay(" in declared and "wipe" not in declared
