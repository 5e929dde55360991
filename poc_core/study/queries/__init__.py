"""Queries and assumptions: from their text to events on treatments and outcomes."""
