"""The constants that were chosen by simulation, and not derived. `make coverage` tries them."""

TEST_LEVEL = 0.001
"""Of every test that can withhold an answer: a run has many strata, and an alarm stops work."""

ALLOWANCE = 1.05
"""On the critical value of a sum over strata or histories. Without it, coverage can be 93%."""

LONE_RATIO = 1.5
"""The least multiplicity of a ratio. With one form to try, Fieller's test covered only 94.1%."""

KEPT_MARGIN = 0.5
"""The part of its margin that a bound keeps when repair, or the end of its range, moves it
towards its limit. With none, a contradiction in the records would pass for certainty."""

FURTHEST_PREDICTION = 3.0
"""Standard errors by which shrinking may move a share, so that a stratum unlike the rest keeps
its own forms (Efron and Morris's limited translation)."""

TELLING_VALUES = 10
"""Numeric values, apart from the commonest, from which the extremes seen are a fair guide."""

DISAGREEMENT = 4.0
"""How often the variance between the folds' choices counts. Once would do for independent folds,
but each fold's judges help to make the other four's choices. Ten equal actions took 3.6."""

SWAYED = 1.5
"""A selection of strata counts that variance this much more. One rare failure can drop its stratum
from four folds' choices, and then 6 times is what it takes. With 4, such a total covered 89%."""

UNANIMOUS = 1.5
"""The multiplicity of a cross-fitted choice, since luck that sways every fold alike gets past it.
With none, four tied forms at each end covered 93%, and so did the best of ten equal actions."""

OVERLAP = 0.7
"""A sample of `n` is empty for a unit whose like are rarer in it than this over `sqrt(n)` times
their share of the target. One record could otherwise move an answer by three standard errors."""

MOST_TRIMMED = 0.1
"""The most that this threshold can be, in samples so small that the weights are mostly noise."""

MISSED = 25
"""A sample lacks a label, or the values past its own, if it would have had this many such records
with the target's mix. A mere shift of one standard deviation seldom misses as many."""

LEAST_SEEN = 0.01
"""An outcome with less chance than this of escaping censoring and dropping is a blank."""

COPIED = {"levels": 0.02, "number": 0.001}
"""A covariate that alone leaves less of the outcome's variance, whatever the treatment, is refused.
A number's own baseline, such as an adult's weight, can rightly leave as little as a hundredth."""

TELLING = {"levels": 0.2, "number": 0.02}
"""One that leaves less than this, under any one treatment, is named."""

MODELLED_CUTS = 12
"""Of a numeric outcome that is compared given covariates. Each band needs a model of its own."""
