"""A registry that can offer programs. They run on the loop, which knows only the plain one."""

from typing import TYPE_CHECKING

from toolbound.core.errors import ConfigurationError
from toolbound.core.programs import Programs
from toolbound.runs.registry import ToolRegistry
from toolbound.search.mode import Mode
from toolbound.tools.sources import Tools
from toolbound.tools.tool import AnyTool

if TYPE_CHECKING:
    from toolbound.runs.programs.tool import ProgramRunner


class RegistryWithPrograms(ToolRegistry):
    def __init__(
        self,
        tools: Tools,
        max_tools: int,
        search: Mode | None,
        programs: Programs | bool,
        *,
        has_model: bool = False,
    ) -> None:
        if not isinstance(programs, Programs | bool):
            raise ConfigurationError(f"programs is True or Programs(...), not {programs!r:.60}")
        self.programs = Programs() if programs is True else programs or None
        self.has_model = has_model
        super().__init__(tools, max_tools, search)

    def _program_tools(self) -> "tuple[ProgramRunner | None, AnyTool | None]":
        if self.programs is None:
            return None, None
        from toolbound.runs.programs.reader import Reader
        from toolbound.runs.programs.tool import ProgramRunner

        return ProgramRunner(self.programs, self), Reader() if self.has_model else None
