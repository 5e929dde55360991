"""Unit selection: which action each stratum gets, within limits, and what that gains in all."""
