"""Telling people and systems of questions, unknown outcomes and ended runs."""
