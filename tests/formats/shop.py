"""A toolbox with something of every kind open, as format-1-shop.db holds it.

To write that file, run this module with the release of format 1 on the path.
"""

import shutil
import tempfile
import uuid
from pathlib import Path

from toolbound import Agent, Principal, Toolbox, tool
from toolbound.testing import ScriptedModel, call

ANA = Principal("ana")
PASSWORD = "hunter-2024"


def build(store, done, key="{order}", kind=int, account="main"):
    def writing(name, fails=False, **options):
        def body(order: kind, account: str = "", token: str = "") -> bool:
            done.append((name, order))
            if fails:
                raise ConnectionError
            return True

        return tool.write(body, name=name, **{"approval": "never"} | options)

    bind = {"account": lambda ctx: account, "token": lambda ctx: uuid.uuid4().hex}
    tools = [
        writing("pay", key=key),
        writing("mail"),
        writing("lose", fails=True),
        writing("wire", approval="always", bind=bind),
        writing("risky", approval="untrusted"),
        tool.read(lambda: "A page.", name="fetch"),
        tool.read(lambda password: True, name="log_in", secret={"password"}),
    ]
    model = ScriptedModel(
        ["Noted.", call("log_in", password=PASSWORD), call("wire", order=2), "Sent."]
    )
    return Toolbox(tools, store=store, name="shop"), Agent(model, tools, store=store)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        box, agent = build(Path(folder, "store.db"), [])
        for name in ("pay", "mail", "lose", "lose", "wire"):
            box.call(name, {"order": 1}, user=ANA, request_id="first" if name == "mail" else None)
        box.call("fetch", user=ANA)
        agent.run(f"My password is {PASSWORD}.", user=ANA, conversation="chat")
        agent.run("Log in, and wire it.", user=ANA, conversation="chat", run_id="waiting")
        box.aio.store.database.close()
        shutil.copy(Path(folder, "store.db"), Path(__file__).with_name("format-1-shop.db"))
