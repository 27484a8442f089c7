"""The tool through which a model puts a question to its own user."""

from toolbound.tools.tool import Tool

# Its question reaches only the user, as the model's answer does, so it never needs approval.
ask_user = Tool.external(
    {
        "name": "ask_user",
        "description": "Ask the user a question, and wait for their answer. Use it when you "
        "cannot go on without something that only they know.",
        "parameters": {
            "type": "object",
            "properties": {"question": {"type": "string", "minLength": 1}},
            "required": ["question"],
            "additionalProperties": False,
        },
        "output_schema": {"type": "string"},
    },
    effect="read",
    approval="never",
    trusted=True,
)
ask_user.asks_user = True
