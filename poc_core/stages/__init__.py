"""The steps of a run, each a function that any runner can call."""
