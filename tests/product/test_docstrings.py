"""The public functions describe each parameter, and their examples run."""

import doctest
import inspect
import shutil
from pathlib import Path

import polars as pl

import poc_core as poc
from poc_core.flows import run_study
from poc_core.report import write_report

FUNCTIONS = (poc.run, poc.load, poc.analyze, poc.ask, poc.assign, poc.bound)
METHODS = (poc.Result.plot, poc.Result.scan, poc.Result.paths)


def test_each_parameter_is_described():
    for function in (*FUNCTIONS, *METHODS, run_study.fn):
        names = set(inspect.signature(function).parameters) - {"self"}
        for heading in (*names, "Returns", "Example"):
            assert f"  {heading}:" in f"  {inspect.getdoc(function)}".replace("\n", "\n  ")


def test_the_examples_run(poc_command):
    poc_command("init", "--example", "clinic")
    shutil.copy("registry.csv", "new_units.csv")
    with Path("study.toml").open("a") as study:
        study.write('[selection.actions]\ntreat = "P(Y[drug] > Y[placebo]) - 0.3"\n')
    for thing in (*FUNCTIONS, *METHODS, poc.Result, write_report):
        names = {"poc": poc, "pl": pl, "write_report": write_report}
        example = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, "", 0)
        failed, tried = doctest.DocTestRunner().run(example)
        assert tried
        assert not failed
