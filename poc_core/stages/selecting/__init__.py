"""Unit selection, from the actions' answers to every unit's action.

case -> choosing (appraisal, learning, scoring) -> allotting (spool) -> assignments
     -> policies -> judging -> publishing (tables, subgroups, explanation)
"""
