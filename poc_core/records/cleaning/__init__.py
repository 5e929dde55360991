"""From a reader's batches to records that can be counted."""
