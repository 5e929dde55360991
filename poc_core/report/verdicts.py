"""The report's one vocabulary for what the evidence says of a gain."""

from poc_core.report.run import Ends

NO_VERDICT = "no_answer"

VERDICTS = {
    "gains": "Gains",
    "need_more_data": "Needs more data",
    "undecided": "Undecided",
    "loses": "Loses",
    NO_VERDICT: "No answer",
}
"""By their codes in the table `selection`, from the most hopeful."""

MEANINGS = {
    "gains": "It gains, even at worst.",
    "need_more_data": "It seems to gain, or to lose, but that could be chance.",
    "undecided": "Its range holds both a loss and a gain, which more of the same data seldom ends.",
    "loses": "It loses, even at best.",
    NO_VERDICT: "The records disagree, or contradict an assumption.",
}


def verdict_on(ends: Ends) -> str:
    if ends.ci_lower > 0 or ends.ci_upper < 0:
        return "gains" if ends.ci_lower > 0 else "loses"
    return "need_more_data" if ends.lower > 0 or ends.upper < 0 else "undecided"
