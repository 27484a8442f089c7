"""An engine that writes what a test tells it to, so that only the planner's judgement is tested."""

import json
import re
from dataclasses import dataclass

from tests.local import tiny
from toolbound.models.local.engine import Piece
from toolbound.models.local.template import ChatTemplate

UNLIKELY = -20.0
LISTS_TOOLS = "{% if tools %}TOOLS {{ tools | tojson }} Use <tool_call>.{% endif %}" + tiny.CHATML


@dataclass
class Overruled:
    """Arguments as the model would write them, and as their grammar makes it write them."""

    own: dict
    forced: dict


class Puppet:
    """Each of `turns` is a list of (name, arguments), and the last one is wanted for ever.

    `odds` gives the log-probability of calling in each turn, `fits` is whether it prefers a tool to
    none, and `if_made_to` gives arguments for the tools that it does not choose by itself.
    """

    context = 8192

    def __init__(self, *turns, odds=(), fits=True, if_made_to=(), says="An answer.", template=None):
        self.turns, self.turn_odds, self.fits = turns, odds, fits
        self.if_made_to, self.says = dict(if_made_to), says
        self.template = ChatTemplate(template or LISTS_TOOLS, "", tiny.SPECIAL[1], tiny.SPECIAL)
        self.prompts = []
        self.more = None  # the log-odds of a further call, if it is not sure of them
        self.adds = ("", None)  # an argument that it would give if it were not to stop

    def odds(self, job, prompt, options):
        self.prompts.append(prompt)
        number, wanted, begun = self._position(prompt)
        if options[0].endswith('"arguments":'):
            order = [name for name, _ in wanted[len(begun) :]] + list(self.if_made_to)
            order = order if self.fits else ["no_function"]
            names = [option.split('"')[1] for option in options]
            return [-order.index(name) if name in order else UNLIKELY for name in names]
        if options[0].startswith(', "'):  # whether to add an argument
            return [0 if f'"{self.adds[0]}"' in each else -10 for each in options[:-1]] + [0]
        if begun:
            if len(wanted) > len(begun) and self.more is not None:
                return [self.more, 0]
            return [0, UNLIKELY] if len(wanted) > len(begun) else [UNLIKELY, 0]
        calling = [*self.turn_odds[number:], 0][0] if wanted else UNLIKELY
        return [calling, *[UNLIKELY] * (len(options) - 1)]

    def write(self, job, prompt, limit, grammar=None):
        self.prompts.append(prompt)
        if "%json" not in (grammar or ""):
            yield from map(Piece, "Words." if grammar else self.says)
            return
        if prompt.endswith(f'"{self.adds[0]}":'):
            yield Piece(json.dumps(self.adds[1]) + "}")
            return
        _, wanted, begun = self._position(prompt)
        own = (arguments for name, arguments in wanted[len(begun) - 1 :] if name == begun[-1])
        arguments = next(own, self.if_made_to.get(begun[-1], {}))
        is_forced = isinstance(arguments, Overruled) and "properties" in grammar
        if isinstance(arguments, Overruled):
            arguments = arguments.forced if is_forced else arguments.own
        yield Piece(json.dumps(arguments) + "}", is_forced)

    def _position(self, prompt):
        """The turn's number and its calls, and the names of the calls that have been begun."""
        *earlier, turn = prompt.split("<|im_start|>assistant")[1:]
        wanted = self.turns[min(len(earlier), len(self.turns) - 1)] if self.turns else []
        return len(earlier), wanted, re.findall(r'\{"name": "([^"]+)", "arguments":', turn)
