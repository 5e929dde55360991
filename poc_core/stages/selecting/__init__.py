"""Unit selection, from the actions' answers to every unit's action.

appraisal, learning -> scoring -> spool -> (prices, fill) -> assignments
                                        -> policies -> judging -> tables
"""
