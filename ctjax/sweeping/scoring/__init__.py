"""From what a model answers to measures, and from measures to verdicts."""
