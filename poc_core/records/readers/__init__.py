"""A reader for each kind of source. Each gives a `Table`, and is imported when it is needed."""
