"""Graphs, plans and effects: from their text to g-formulas."""
