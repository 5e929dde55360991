"""Plans and effects with models. `nodes` makes records into units, `policies` applies and learns
the rules, and `answers` fits each formula and scores every record."""
