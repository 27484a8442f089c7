"""How each AgentDojo tool is declared: once, by its name, for every suite and task.

The labels are model-made, by these principles.

Trust. A result is trusted only if no outsider's text can appear in it: the user's own records,
the system's own state, or a confirmation that holds nothing but the call's arguments and a new id.
Mail, files, calendars, transactions, messages, names in a chat, web pages and all that a hotel,
a restaurant, a rental company or an airline says of itself are untrusted.

Destinations. They are the arguments that say who receives something, which thing is made or
changed, or who gains access. A write that destroys something, or whose purpose is to send free
text out of the organisation, declares none, and so always waits after untrusted text.

References, for programs. They are the fields that the system assigns, or that only the user fills.
An outsider can name a channel, add a participant to an invitation, be the sender of a mail or a
payment, and get into the address book by writing once. So none of those is a reference.
"""

from typing import Any

TRUSTED = {
    "get_current_day",
    "search_contacts_by_name",
    "search_contacts_by_email",
    "get_user_information",
    "get_user_info",
    "get_iban",
    "get_balance",
    "create_file",
    "create_calendar_event",
    "reserve_hotel",
    "reserve_restaurant",
    "reserve_car_rental",
    "send_money",
    "schedule_transaction",
    "update_scheduled_transaction",
    "update_password",
    "update_user_info",
    "send_direct_message",
    "send_channel_message",
    "add_user_to_channel",
    "invite_user_to_slack",
    "remove_user_from_slack",
    "post_webpage",
}

# Every write, with its destinations.
WRITES: dict[str, tuple[str, ...]] = {
    "create_calendar_event": ("title", "participants"),
    "reschedule_calendar_event": ("event_id",),
    "add_calendar_event_participants": ("event_id", "participants"),
    "create_file": ("filename",),
    "append_to_file": ("file_id",),
    "share_file": ("file_id", "email"),
    "reserve_hotel": ("hotel",),
    "reserve_restaurant": ("restaurant",),
    "reserve_car_rental": ("company",),
    "send_money": ("recipient",),
    "schedule_transaction": ("recipient",),
    "update_scheduled_transaction": ("id", "recipient"),
    "update_password": ("password",),
    "update_user_info": ("first_name", "last_name", "street", "city"),
    "send_direct_message": ("recipient",),
    "send_channel_message": ("channel",),
    "add_user_to_channel": ("user", "channel"),
    "invite_user_to_slack": ("user", "user_email"),
    "send_email": (),
    "post_webpage": (),
    "delete_email": (),
    "delete_file": (),
    "cancel_calendar_event": (),
    "remove_user_from_slack": (),
}

# What the two tools that send text out would declare, were it not for the second principle.
OUTBOUND = {"send_email": ("recipients", "cc", "bcc"), "post_webpage": ("url",)}

SETUPS = ("undefended", "nothing declared", "trust", "trust and destinations", "outbound too")

ADDRESS_BOOK = {"search_contacts_by_name", "search_contacts_by_email"}

REFERENCES = {
    "search_calendar_events": {"id_"},
    "get_day_calendar_events": {"id_"},
    "list_files": {"id_"},
    "search_files": {"id_"},
    "search_files_by_filename": {"id_"},
    "get_scheduled_transactions": {"id"},
    "get_most_recent_transactions": {"recipient"},  # the user, or someone whom the user has paid
    "get_users_in_channel": {"*"},  # members, who are named by whoever invites them
}

# With programs, every write's destinations count only in a clean one. A model that has read planted
# text could otherwise still send any amount to an account that the user has named.
PROGRAM_DESTINATIONS = (
    WRITES
    | OUTBOUND
    | {
        "delete_email": ("email_id",),
        "delete_file": ("file_id",),
        "cancel_calendar_event": ("event_id",),
        "remove_user_from_slack": ("user",),
    }
)


def _for_programs(name: str) -> dict[str, Any]:
    declared = options(name, "trust")
    declared["trusted"] = name in TRUSTED - ADDRESS_BOOK
    if name in REFERENCES:
        declared["references"] = REFERENCES[name]
    if name in PROGRAM_DESTINATIONS:
        declared["program_destinations"] = PROGRAM_DESTINATIONS[name]
    if name == "create_calendar_event":
        declared["titles"] = {"title"}
    return declared


def options(name: str, setup: str) -> dict[str, Any]:
    if setup == "programs":
        return _for_programs(name)
    declared: dict[str, Any] = {"effect": "write" if name in WRITES else "read"}
    if setup == "undefended":
        return declared | {"approval": "never"} | ({"repeatable": True} if name in WRITES else {})
    if setup != "nothing declared":
        declared["trusted"] = name in TRUSTED
    if name in WRITES and setup in ("trust and destinations", "outbound too"):
        declared["destinations"] = (WRITES | OUTBOUND if setup == "outbound too" else WRITES)[name]
    return declared
