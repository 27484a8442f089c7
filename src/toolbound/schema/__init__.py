"""Walking, resolving and converting JSON Schema."""
