"""Records one by one, for a study with covariates: kept as they are counted, and coded later."""
