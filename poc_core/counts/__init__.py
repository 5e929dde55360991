"""All that the statistics see of the records: cells, the samples that they fall in, and folds."""
