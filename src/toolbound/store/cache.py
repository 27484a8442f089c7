"""Which conversations stay folded in memory between uses."""

import asyncio
import threading
import weakref
from collections import OrderedDict

from toolbound.store.journal import Journal

RECENT = 128


class Journals(threading.local):
    """The journals in use on this thread's event loop, and the most recently used."""

    _loop: asyncio.AbstractEventLoop | None = None

    def _follow_loop(self) -> None:
        if self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            self._live: weakref.WeakValueDictionary[int, Journal] = weakref.WeakValueDictionary()
            self.forget()

    def get(self, conversation: int) -> Journal | None:
        self._follow_loop()
        return self._live.get(conversation)

    def add(self, journal: Journal, keep: bool) -> None:
        self._follow_loop()
        self._live[journal.id] = journal
        if keep:
            self._recent[journal.id] = journal
            self._recent.move_to_end(journal.id)
            if len(self._recent) > RECENT:
                self._recent.popitem(last=False)

    def forget(self) -> None:
        self._recent: OrderedDict[int, Journal] = OrderedDict()
