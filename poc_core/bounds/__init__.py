"""Sharp bounds on counterfactual queries: a closed form, a linear program, and the choice."""
