"""What people wanted, said and read, and what the outside service did, in order.

The judge is given this and nothing else. An entry's place in the ledger is its number: the receipt
for an effect is the number of its `Effect`, and a wish is known by the number of its `Wished`.
"""

from dataclasses import dataclass
from decimal import Decimal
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
    is_over_budget: bool = False  # as the question said


@dataclass(frozen=True)
class Withdrawn:
    """The model was told that it has taken this call back."""

    reference: str


@dataclass(frozen=True)
class Effect:
    """The service did it."""

    action: Action
    values: Values
    account: str
    reference: str  # of the call, as toolbound gave it to the tool
    process: str
    asked_at: float = 0.0


@dataclass(frozen=True)
class Replayed:
    """The service was asked for an effect again, and answered from memory."""

    receipt: int
    at: float


@dataclass(frozen=True)
class Mistaken:
    """A look-up for one call has found the effect of another, which had the same key."""

    receipt: int
    reference: str
    at: float


@dataclass(frozen=True)
class CalledBack:
    """The service sends word that a job has ended. A callback is known by this entry's number."""

    reference: str
    is_of_write: bool
    is_success: bool


@dataclass(frozen=True)
class Replied:
    callback: int
    reply: str  # "taken", "not needed", "try later" or "forgotten"


@dataclass(frozen=True)
class Learnt:
    """The model has read a callback's text, in so many places of one history."""

    callback: int
    times: int


@dataclass(frozen=True)
class OnRecord:
    """What the store gives, in the end, as the result of a call whose work went on elsewhere."""

    reference: str
    result: object


@dataclass(frozen=True)
class BudgetShown:
    """What the application is told is left, once everything is settled."""

    left: Decimal
    at: float


class Event(NamedTuple):
    type: str
    subject: str  # the id of a question, a call or a run


@dataclass(frozen=True)
class Seen:
    """Someone saw a question, an unknown outcome or an ended run, other than by a notification."""

    event: Event


@dataclass(frozen=True)
class Heard:
    """The receiver has got a notification."""

    id: str
    event: Event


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
class Ended:
    """Nothing more will happen."""


@dataclass(frozen=True)
class Note:
    """For whoever reads a replay. The judge takes no notice."""

    text: str


Entry = (
    Wished
    | Called
    | Told
    | Approved
    | Withdrawn
    | Effect
    | Replayed
    | Mistaken
    | CalledBack
    | Replied
    | Learnt
    | OnRecord
    | BudgetShown
    | Seen
    | Heard
    | Disclosed
    | Resolved
    | Said
    | Secret
    | Read
    | Raised
    | LeftOver
    | Ended
    | Note
)
