"""From clean records to each source's counts, under one set of labels."""
