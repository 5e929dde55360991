"""The public functions describe each parameter, and their examples run."""

import doctest
import inspect

import polars as pl

import poc_core as poc

FUNCTIONS = (poc.run, poc.load, poc.analyze, poc.ask, poc.bound, poc.Result.plot)


def test_each_parameter_is_described():
    for function in (*FUNCTIONS, poc.assign):
        names = set(inspect.signature(function).parameters) - {"self"}
        for heading in (*names, "Returns", "Example"):
            assert f"  {heading}:" in f"  {inspect.getdoc(function)}".replace("\n", "\n  ")


def test_the_examples_run(poc_command):
    poc_command("init", "--example", "clinic")
    for thing in (*FUNCTIONS, poc.Result):
        names = {"poc": poc, "pl": pl}
        example = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, "", 0)
        failed, tried = doctest.DocTestRunner().run(example)
        assert tried
        assert not failed
