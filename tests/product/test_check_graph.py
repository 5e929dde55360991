"""What `poc check` says of a graph."""

from plans.test_graphs import records


def test_check_names_a_contradiction_and_finds_no_clue_in_an_effect(tmp_path, poc_command):
    records(direct=0.3).write_csv(tmp_path / "data.csv")
    (tmp_path / "study.toml").write_text(
        """treatment = { column = "z", levels = [0, 1] }
        outcome = { column = "y", levels = [0, 1] }
        trial.path = "data.csv"
        graph.dag = "z -> x -> y"
        plans.p = "do(z = 1)"
        """
    )
    shown = poc_command("check", str(tmp_path / "study.toml")).out
    assert "contradicted: 'z' and 'y' are independent given 'x'" in shown
    assert "No problems found" not in shown
    assert "Column 'w' predicts the arm" in shown
    assert "Column 'x'" not in shown
