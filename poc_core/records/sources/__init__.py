"""Where a source's records are, and the parts in which they can be read."""
