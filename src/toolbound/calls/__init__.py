"""One call, from a proposal to its result. Start at `process_call` in `process.py`."""
