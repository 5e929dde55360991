"""A long stage says how far it is, and how long is left."""

import io
import re
import threading

import pytest
from services import wait_for

from poc_core.flows import progress
from poc_core.flows.progress import Stage, with_progress
from poc_core.runner import Threads


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_the_time_left_is_that_of_a_steady_stage(monkeypatch, workers):
    monkeypatch.setattr(progress, "cores", lambda: workers)
    now = 0
    stage = Stage("answer", 80 * workers, lambda: now)
    for now in range(1, 80 * 90):  # a part takes 90 s
        for _ in range(workers * (now % 90 == 0)):
            stage.advance()
        assert stage.seconds_left() == (pytest.approx(80 * 90 - now) if now >= 90 else None)
        if now == 900:
            done = f"{10 * workers} of {80 * workers} parts"
            assert str(stage) == f"answer: {done} in 15 min, about 1 h 45 min left"


def test_a_stage_that_stalls_promises_no_early_end(monkeypatch):
    monkeypatch.setattr(progress, "cores", lambda: 1)
    now = 0
    stage = Stage("count", 10, lambda: now)
    now = 1
    stage.advance()
    now = 100
    assert stage.seconds_left() == 400  # two parts have taken 100 s at the least


@pytest.mark.parametrize("is_inside_a_call", [False, True])
def test_a_log_hears_of_a_stage_while_it_runs(monkeypatch, is_inside_a_call):
    monkeypatch.setattr(progress, "QUIET", 0.01)
    is_heard = threading.Event()

    def log(line):
        if re.fullmatch(r"score: 2 of 40 parts in \d+ s, about \d+ s left", line):
            is_heard.set()

    def work(item):
        return item < 2 or is_heard.wait(5)

    runner = with_progress(Threads(), log)
    if is_inside_a_call:
        assert runner.call("score", lambda: all(Threads().map("", work, range(40))))
    else:
        assert all(runner.map("score", work, range(40)))


def test_a_short_stage_adds_nothing_to_a_log(capsys):
    assert list(with_progress(Threads()).map("count", abs, [-1, -2])) == [1, 2]
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen)

    def work(item):
        wait_for(lambda: not item or "count: 1 of 30 parts in" in screen.getvalue(), "the bar", 5)

    list(with_progress(Threads()).map("count", work, range(30)))
    assert " left" in screen.getvalue()
