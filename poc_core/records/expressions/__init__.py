"""The SQL of `derive` and `where`."""
