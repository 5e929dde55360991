"""Plans and effects: identification from a causal graph, then the g-formula on counts."""
