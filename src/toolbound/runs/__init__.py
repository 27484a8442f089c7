"""Runs: the loop, child runs, calls from a Toolbox, and the tools on offer."""
