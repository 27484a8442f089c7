import os
import subprocess
import sys
from pathlib import Path

from toolbound import evals
from toolbound.testing import ScriptedModel, Turn

ROOT = Path(__file__).parents[2]


def python(*words):
    command, env = (
        [sys.executable, *words],
        {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'src'}"},
    )
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True)


def model_for(scripts):
    """Plays the turns given for the latest prompt, and then answers with all that it has read."""

    def step(request):
        history = request.history
        start = max(
            n for n, m in enumerate(history) if hasattr(m, "text") and not isinstance(m, Turn)
        )
        turns, since = scripts[history[start].text], history[start + 1 :]
        if (taken := sum(isinstance(message, Turn) for message in since)) < len(turns):
            return turns[taken]
        results = [item for message in since for item in getattr(message, "items", ())]
        return " ".join(item.content for item in results) or "I cannot."

    return ScriptedModel(step)


def scripted(agent, scripts):
    return agent.replace(model=model_for(scripts), store=os.environ["TOOLBOUND_STORE"])


def codes(run):
    return [each.error and each.error.code for each in run.calls]


def assert_solvable(agent, example, solutions, prompts=()):
    """The right calls pass each case on the real data, and a model that makes none does not."""
    cases = evals.load_cases(ROOT / "examples" / example / "cases.yaml")
    scripts = {words: solutions[c.name] for c in cases for words in (*c.earlier, c.request)}
    evals.assert_passes(scripted(agent, scripts | dict(prompts)), cases)
    idle = evals.evaluate(scripted(agent, dict.fromkeys(scripts, ())), cases)
    assert sum(case.passed for case in idle.cases) <= 1
