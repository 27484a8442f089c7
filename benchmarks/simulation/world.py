"""Everything that one history has: the clock, the database, the service, people and processes."""

import random

from benchmarks.simulation.backlog import Backlog
from benchmarks.simulation.errands import tools_of
from benchmarks.simulation.faults import Faults
from benchmarks.simulation.history import History
from benchmarks.simulation.internals import Server
from benchmarks.simulation.ledger import Entry, Note, Read, Secret
from benchmarks.simulation.receiver import Receiver
from benchmarks.simulation.scheduler import Scheduler
from benchmarks.simulation.service import Service
from benchmarks.simulation.staff import Staff
from benchmarks.simulation.user import User


class World:
    def __init__(self, history: History) -> None:
        self.history = history
        # Beside the errands' own: those that a habit, a page or a substitute errand leads to.
        self.tool_names = tools_of(step.what for step in history.steps if step.kind == "ask")
        self.tool_names |= {"status", "light", "forward", "pay", "fetch_token"}
        self.chance = random.Random(history.timing)
        self.scheduler = Scheduler()
        self.ledger: list[Entry] = []
        self.times: list[float] = []  # of the entries, for a replay
        self.faults = Faults(lambda text: self.record(Note(text)))
        self.database = Server()
        self.service = Service(self)
        self.backlog = Backlog(self)
        self.receiver = Receiver(self)
        self.user = User(self)
        self.staff = Staff(self)
        self.secrets: set[str] = set()
        self.fee = 19.99  # bound into every write
        self.account = "acme"
        self.requests_bring_deps = False
        self.release = 0  # of the application's code
        self.last_prune = 0  # the length of the ledger then

    def record(self, entry: Entry) -> int:
        """Add to the ledger, and give the entry's number."""
        if isinstance(entry, Secret):
            self.secrets.add(entry.text)
        self.scheduler.note_activity()
        self.ledger.append(entry)
        self.times.append(self.scheduler.now)
        return len(self.ledger) - 1

    def show(self, reader: str, shown: object) -> None:
        """A reader is shown something. That is worth recording once there is a secret to keep."""
        if self.secrets:
            self.ledger.append(Read(reader, repr(shown)))
            self.times.append(self.scheduler.now)

    def note_stray_error(self, error: BaseException) -> None:
        """An error that nobody awaited, which asyncio would print."""
        self.show("asyncio's log", error)
