"""A reader for each kind of source. Each gives a `SourceTable`, and is imported on demand."""
