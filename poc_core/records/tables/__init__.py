"""A source's `tables`, and the `query` that makes one row a unit of them."""
