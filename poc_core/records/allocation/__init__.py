"""Whether the trial was allocated as the study says. If not, every answer may be biased."""
