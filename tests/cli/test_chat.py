import subprocess

from tests.cli.helpdesk import HOSTILE, SHOWN, asking, effects

REFUND = asking(refund={"order": "A", "amount": 5})
QUESTION = "[l]ater: "


def test_piped_lines_are_one_conversation(toolbound):
    output = toolbound("chat", "helpdesk:agent", input="\ufeffhello\r\n\r\nagain")
    assert output.splitlines() == ["> hello", "Message 1: hello", "> again", "Message 2: again"]


def test_a_pipe_never_approves_and_the_printed_commands_finish_the_run(toolbound):
    output = toolbound("chat", "helpdesk", "--store", "a b/s.db", input=f"{REFUND}\ny\n", status=3)
    assert effects() == []
    approve, resume = toolbound.printed(output)
    for line in (approve, resume, resume):
        output = toolbound.as_printed(line)
    assert "applied" in output
    assert effects() == [["refund", "A", 5]]


def test_approving_denying_and_editing_at_the_prompt(terminal):
    chat = terminal("chat", "helpdesk:agent")
    chat.answer("> ", REFUND)
    assert "Pay back 5 for A" in chat.answer(QUESTION, "")
    chat.answer(QUESTION, "n")
    chat.answer("(optional): ", "not today")
    chat.expect("Their reason: not today")
    chat.answer("\n> ", REFUND)
    for amount in ("lots", "2"):
        chat.answer(QUESTION, "e")
        chat.answer('["A"]: ', "")
        chat.answer("[5]: ", amount)
        chat.answer("[y/N]: ", "y")
    chat.expect("The last result")
    chat.answer("\n> ", "/exit")
    assert chat.status() == 0
    assert effects() == [["refund", "A", 2]]


def test_a_second_person_must_be_named_to_be_asked(terminal):
    asked = ["chat", "helpdesk:agent", asking(wire={"amount": 9}), "--user", "ana"]
    alone = terminal(*asked)
    alone.expect("--by YOUR_NAME --scope finance")
    assert (alone.status(), effects()) == (3, [])
    together = terminal(*asked, "--approver", "lee")
    assert "Approve as lee?" in together.answer(QUESTION, "y")
    assert (together.status(), effects()) == (0, [["wire", 9]])


def test_hostile_text_cannot_drive_the_terminal(terminal):
    request = asking(["fetch", {}], ["crash", {}], refund={"order": HOSTILE, "amount": 1})
    chat = terminal("chat", "helpdesk:agent", request)
    shown = chat.answer(QUESTION, "l")
    assert chat.status() == 3
    assert shown.count(SHOWN) == 4  # the result, the traceback, the argument and the preview
    assert "half way (50%)" in shown
    assert not any(code.encode() in chat.raw for code in ("\x1b[2J", "\x1b]", "\x07", "\u202e"))


def test_ctrl_c_cancels_the_run_and_then_leaves(terminal, agent):
    chat = terminal("chat", "helpdesk:agent")
    chat.answer("> ", asking(hang={}))
    chat.expect("hang()")
    chat.interrupt()
    chat.expect("\n> ")
    assert [run.status for run in agent.runs()] == ["cancelled"]
    chat.interrupt()
    try:
        chat.process.wait(10)
    except subprocess.TimeoutExpired:  # readline misses a signal between its prompt and its wait
        chat.interrupt()
    assert chat.status() == 130
    assert b"Traceback" not in chat.raw
