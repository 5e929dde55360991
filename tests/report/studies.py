"""Small simulated studies, and a way to read their reports without a browser."""

import re
from html import unescape
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import poc_core as poc
from poc_core.report import write_report

DATA = Path(__file__).parents[2] / "data"
TREATMENTS, OUTCOMES = ["drug", "placebo"], ["worse", "same", "cured"]
PNS = "PNS(drug, placebo, cured)"


def study(**keys):
    return {
        "strata": ["site"],
        "treatment": {"column": "x", "levels": TREATMENTS},
        "outcome": {"column": "y", "levels": OUTCOMES},
        "trial": {"count": "n"},
        "registry": {"count": "n"},
        "queries": {"q": PNS},
    } | keys


def counts(sites=("a", "b"), treatments=TREATMENTS, outcomes=OUTCOMES, seed=0, least=40):
    """Cells of about equal size, so that any two such tables describe one population."""
    rows = pl.DataFrame(
        list(product(sites, treatments, outcomes)), ["site", "x", "y"], orient="row"
    )
    return rows.with_columns(n=np.random.default_rng(seed).integers(least, 70, len(rows)))


def table(**sites):
    """From each site's six counts: the drug's three outcomes, then the placebo's."""
    return counts(sites).with_columns(n=np.concatenate(list(sites.values())))


def analyzed(keys, trial=None, registry=None, sites=("a", "b"), **more):
    given = {"trial": (trial, 0), "registry": (registry, 1)}
    frames = {
        role: counts(sites, seed=seed) if frame is None else frame
        for role, (frame, seed) in given.items()
        if keys.get(role) is not None
    }
    return poc.analyze(keys, **frames, **more)


def shoppers(n=4000, seed=0):
    """A trial of a mailing, which makes those under 50 buy and does nothing for the rest."""
    random = np.random.default_rng(seed)
    age, is_mailed = random.integers(20, 80, n), random.random(n) < 0.5
    return pl.DataFrame(
        {
            "age": age,
            "margin": random.choice([20, 40], n),
            "site": random.choice(["a", "b"], n),
            "x": np.where(is_mailed, "mail", "none"),
            "y": (random.random(n) < 0.2 + 0.4 * is_mailed * (age < 50)).astype(int),
        }
    )


def campaign(mail=(), **selection):
    action = {"gain": "E(Y[mail]) - E(Y[none])", "scale": 30, "cost": 3} | dict(mail)
    return {
        "units": "customers",
        "money": "EUR",
        "covariates": ["age", "margin"],
        "treatment": {"column": "x", "levels": ["none", "mail"]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "trial": {},
        "selection": {"actions": {"mail": action}, **selection},
    }


def wordy_run(n=20_000):
    """Queries, a selection and a graph of eight nodes, all with names of an ordinary length."""
    levels = {
        "sales_region": ["South East England", "Yorkshire and the Humber", "Northern Ireland"],
        "subscription_plan": ["Basic monthly", "Premium annual with family sharing"],
        "years_as_customer": ["1", "7", "10"],
        "support_tickets_last_quarter": ["none", "some"],
        "household_income_band": ["low", "high"],
        "retention_offer_received": ["no_offer", "loyalty_discount"],
        "opened_follow_up_email": ["ignored", "opened"],
        "status_after_twelve_months": ["cancelled", "renewed"],
    }
    *before, x, mediator, y = levels
    frames = (
        pl.DataFrame({name: random.choice(values, n) for name, values in levels.items()})
        for random in map(np.random.default_rng, (0, 1))
    )
    arrows = "; ".join(f"{name} -> {x}; {name} -> {y}" for name in before)
    helped = "PNS(loyalty_discount, no_offer, renewed)"
    keys = {
        "name": "retention_campaign_autumn_subscribers",
        "units": "subscribers",
        "money": "EUR",
        "strata": before[:3],
        "treatment": {"column": x, "levels": levels[x]},
        "outcome": {"column": y, "levels": levels[y], "utility": {"cancelled": 0, "renewed": 1}},
        "queries": {"renews_only_because_of_the_discount": helped},
        "selection": {
            "actions": {"send_loyalty_discount_letter": f"2000 * {helped} + 300"},
            "compare": {"everyone_in_their_first_year": "'send_loyalty_discount_letter'"},
            "max_units": 15_000,
        },
        "graph": {"dag": f"dag {{ {arrows}; {x} -> {mediator} -> {y}; {x} -> {y} }}"},
        "plans": {"discount_for_everyone": f"do({x} = loyalty_discount)"},
        "effects": {"through_the_follow_up_email": "TNIE(loyalty_discount, no_offer)"},
    }
    return poc.analyze(keys | {"trial": {}, "registry": {}}, *frames)


def section(html, name):
    """The text of one part of a page."""
    return text_of(re.search(f'<section id="{name}">.*?</section>', html, re.DOTALL)[0])


def page_of(result, folder):
    write_report(result, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def text_of(html):
    visible = re.sub(r"<(style|script)>.*?</\1>|</?(bdi|strong)>", "", html, flags=re.DOTALL)
    return " ".join(unescape(re.sub("<[^>]+>", " ", visible)).split())
