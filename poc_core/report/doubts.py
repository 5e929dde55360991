"""What to distrust in a run, the gravest first, in plain sentences."""

from collections.abc import Iterator, Sequence

import polars as pl
from markupsafe import Markup

from poc_core.report.answers import fragility
from poc_core.report.formats import SHARE, counted, label
from poc_core.report.plans import contradictions
from poc_core.report.questions import assumptions
from poc_core.report.run import Run
from poc_core.report.topic import Topic

MOST_NAMED = 3
MUCH_UNKNOWN = 0.05

_FAULTS = {
    "conflict": "the samples disagree beyond chance",
    "refuted": "the data contradict an assumption",
}


def doubts(run: Run, topics: Sequence[Topic]) -> list[Markup]:
    return [
        *unanswered(run),
        *_of_graph(run),
        *_of_samples(run, topics),
        *_of_assumptions(run),
        *_lesser(run),
    ]


def unanswered(run: Run) -> Iterator[Markup]:
    """The strata that are in conflict, and those that refute an assumption."""
    for status, fault in _FAULTS.items():
        if not run.manifest["quality"]["statuses"].get(status):
            continue
        if not run.study.strata:
            yield Markup("<strong>In these records, {}.</strong>").format(fault)
            continue
        rows = run.strata.filter(pl.col("status") == status)
        names = [*map(label, rows.top_k(MOST_NAMED, by=["units", "stratum_id"])["subgroup"])]
        names += [Markup("and {:,} more").format(len(rows) - MOST_NAMED)] * (len(rows) > MOST_NAMED)
        yield Markup(
            "<strong>In {}, with {} of the {}, {}</strong>: {}. Such a subgroup has no answer of "
            "its own, and widens the whole population's."
        ).format(
            counted(len(rows), "subgroup"),
            SHARE(min(float(rows["weight"].sum()), 1)),
            run.nouns.many,
            fault,
            Markup("; ").join(names),
        )


def _of_graph(run: Run) -> Iterator[Markup]:
    if found := contradictions(run):
        more = Markup(' <a href="#graph">There are {:,} such signs.</a>').format(len(found))
        yield Markup(
            "<strong>The records contradict the causal graph</strong>, so the plans and effects "
            "may be wrong. {}{}"
        ).format(found[0], more if found[1:] else "")


def _of_samples(run: Run, topics: Sequence[Topic]) -> Iterator[Markup]:
    quality, units = run.manifest["quality"], run.nouns.many
    if share := quality["trial_share_left_out"]:
        yield Markup(
            "{} of the trial's {} are in subgroups that the {} lacks. The whole population's "
            "answers leave those subgroups out."
        ).format(SHARE(share), units, quality["weighted_by"])
    if share := quality["share_lacking_an_arm"]:
        yield Markup(
            "{} of the {} are in subgroups where the trial has no outcome for some {}."
        ).format(SHARE(share), units, "arm" if run.study.assigned else "treatment")
    worst = max(run.manifest["overlap"], key=lambda it: it["share"], default=None)
    if worst and worst["share"]:
        who = Markup(" (mostly {})").format(label(worst["who"])) if worst["who"] else ""
        yield Markup(
            "{} of the {}{} are unlike anyone in one of the samples, which widens the ranges."
        ).format(SHARE(worst["share"]), units, who)
    unknown = max((topic.answer.get("unknown_share") or 0 for topic in topics), default=0)
    if unknown >= MUCH_UNKNOWN:
        say = Markup("Up to {} of the evidence that an answer needs is blank, unseen or set aside.")
        yield say.format(SHARE(unknown))


def _of_assumptions(run: Run) -> Iterator[Markup]:
    study = run.study
    if study.queries or study.selection:
        if clauses := assumptions(run):
            say = Markup("The study assumes what its data cannot confirm: {}.")
            yield say.format(Markup("; ").join(clauses))
        if run.has_both_sources:
            say = Markup(
                "The answers take the trial and the registry to describe the same kind of {}."
            )
            yield say.format(run.nouns.many)
        if tolerance := study.registry and study.registry.tolerance:
            say = Markup("The answers allow for a registry that is off for {} of its {}, no more.")
            yield say.format(SHARE(tolerance), run.nouns.many)
    if tipping := run.manifest["tipping"]:
        name = min(tipping, key=lambda name: tipping[name]["tolerance"])
        say = Markup("The answer that is most easily upset by the registry is {}. {}")
        yield say.format(label(name), *fragility(run, name))
    if run.manifest["identification"].get("questions"):
        yield Markup(
            "Plans and effects are right only if the study's causal graph is, with no common cause "
            "left out."
        )
    if run.has_modelled_plans:
        yield Markup(
            'They also rest on <a href="#models">fitted models</a>: at each step, either that of '
            "the outcome or that of who got which treatment must be right."
        )
    if study.missing == "drop":
        yield Markup("Records with blanks were dropped, as if they were like the rest.")
    if study.outcome.censoring == "independent":
        say = Markup("The {} whose follow-up ended early are taken to fare like the rest.")
        yield say.format(run.nouns.many)
    if study.assigned:
        yield Markup(
            "Being assigned to an arm is taken to matter only through the treatment taken."
        )
    if not run.level:
        yield Markup("The study takes its tables as exact, and makes no allowance for chance.")


def _lesser(run: Run) -> Iterator[Markup]:
    withheld = run.manifest.get("withheld")
    if withheld and withheld["strata"] and run.study.strata:
        yield Markup(
            "The answers of {} are withheld, since a sample of fewer than {} records could give "
            "away someone's outcome. They still count in the whole population's."
        ).format(counted(withheld["strata"], "subgroup"), withheld["min_records"])
    if repaired := run.manifest["quality"]["statuses"].get("repaired"):
        where = f"In {counted(repaired, 'subgroup')} the" if run.study.strata else "The"
        yield Markup(
            '{} records disagreed by no more than chance explains, and were <a href="#quality">'
            "repaired</a>."
        ).format(where)
    if notes := run.manifest["notes"]:
        yield Markup('The run left <a href="#notes">{}</a> that an analyst should read.').format(
            counted(len(notes), "note")
        )
