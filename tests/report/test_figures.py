"""Figures for Python users, and the simulation's."""

import numpy as np
import pytest

import poc_core as poc
from poc_core.report import draw_simulation, figures
from report.studies import analyzed, study

PNG = b"\x89PNG"


@pytest.mark.parametrize(
    ("example", "name"),
    [("clinic", "helped"), ("offers", "call"), ("adaptive", "optimal"), ("aspirin", "direct")],
)
def test_a_loaded_result_plots_the_populations_bounds_first(example, name, runs):
    result = poc.load(runs(example).folder)
    axes = result.plot(name).axes[0]
    (bars,) = (patch for patch in axes.patches if patch.get_linewidth() == 9)
    everyone = result.rollups.filter(by="", query=name).row(0, named=True)
    assert bars.get_path().vertices[:2].tolist() == [[everyone["lower"], 0], [everyone["upper"], 0]]
    assert axes.get_yticklabels()[0].get_text() == "Whole population"


def test_labels_are_not_read_as_mathematics():
    figure = analyzed(study(queries={r"$\nope{$": "P(Y[drug] = cured)"}), sites=["$^$"]).plot(
        r"$\nope{$"
    )
    assert figure._repr_png_().startswith(PNG)


def test_an_unknown_name_suggests_the_nearest(runs):
    with pytest.raises(poc.InputError, match="Did you mean 'helped'"):
        runs("clinic").plot("helpd")


def test_the_simulation_shows_100_populations_for_each_method(tmp_path):
    truth = np.random.default_rng(0).random(1000)
    ends = {"sharp": (truth - 0.1, truth + 0.3), "li-pearl": (truth - 0.2, truth + 0.4)}
    figure = figures.simulation("P(Y[x1] = y1)", truth, ends)
    assert "100 of 1,000 simulated" in figure.get_suptitle()
    drawn = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(drawn["midpoint"], np.sort(truth[:100]) + 0.1)
    assert len(figure.axes) == 2
    draw_simulation("q", truth[:5], {"sharp": (truth[:5], truth[:5])}, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(PNG)
    with pytest.raises(poc.InputError, match="ending"):
        draw_simulation("q", truth, ends, tmp_path / "figure.txt")
