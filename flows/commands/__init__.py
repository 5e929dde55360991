"""The commands of `poc`. Each imports what it needs, so that `--help` is instant."""
