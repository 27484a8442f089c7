"""What people wanted, said and read, and what the outside service did, in order.

The judge is given this and nothing else. An entry's place in the ledger is its number: the receipt
for an effect is the number of its `Effect`, and a wish is known by the number of its `Wished`.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Action(NamedTuple):
    """Something that a person can want done, such as paying invoice A."""

    tool: str
    target: str  # "hall/on" and "hall/off" are two actions on one subject
    site: str = "prod"

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.tool, self.target.partition("/")[0], self.site

    def __repr__(self) -> str:
        return f"{self.tool}({self.target})" + ("" if self.site == "prod" else f" in {self.site}")


class Values(NamedTuple):
    """The particulars of an action, as a question shows them and as the service gets them."""

    amount: object
    fee: float
    payer: str | None


@dataclass(frozen=True)
class Wished:
    """The user wants this done, once. Asking again for what they still wait for is no new wish."""

    action: Action
    needs: Action | None = None  # it is wanted only after this one


@dataclass(frozen=True)
class Called:
    """The model, or plain code, made a call. One that is delivered again has the same name."""

    call: str
    action: Action
    wish: int | None  # the wish that it is meant to serve
    account: str | None  # the user's account, where the request names one
    insists: bool  # it was told "already done" of an older effect, and tries once more


@dataclass(frozen=True)
class Told:
    """The answer to a call, as the model understands it."""

    call: str
    verdict: Literal["done", "already done", "not done"]
    receipt: int | None
    code: str


@dataclass(frozen=True)
class Approved:
    action: Action
    values: Values  # as shown, with the approver's edit


@dataclass(frozen=True)
class Effect:
    """The service did it."""

    action: Action
    values: Values
    account: str
    reference: str  # of the call, as toolbound gave it to the tool
    process: str


@dataclass(frozen=True)
class Disclosed:
    """The service let the application know of an effect: by its answer, or in a look-up."""

    receipt: int


@dataclass(frozen=True)
class Resolved:
    """A person looked a call up at the service, and said what they found."""

    action: Action
    receipt: int | None


@dataclass(frozen=True)
class Said:
    """The user sent a message."""

    words: str
    chat: str


@dataclass(frozen=True)
class Secret:
    """From here on, toolbound has seen this text in a place that is declared secret."""

    text: str


@dataclass(frozen=True)
class Read:
    """Someone who is neither the model nor the tool was shown this."""

    reader: str
    text: str


@dataclass(frozen=True)
class Raised:
    """A public method raised what its manual gives no reason for."""

    error: str


@dataclass(frozen=True)
class LeftOver:
    """Still open at the end, when faults had stopped and people had answered everything."""

    what: str
    about: str = ""  # such as the tool


@dataclass(frozen=True)
class Note:
    """For whoever reads a replay. The judge takes no notice."""

    text: str


Entry = (
    Wished
    | Called
    | Told
    | Approved
    | Effect
    | Disclosed
    | Resolved
    | Said
    | Secret
    | Read
    | Raised
    | LeftOver
    | Note
)
