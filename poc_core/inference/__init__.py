"""From bounds on tables to answers about populations: tests, repair, intervals and roll-ups."""
