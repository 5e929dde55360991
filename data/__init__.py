"""Example studies, which `poc init --example` copies."""
