"""Any model over any settings: adapters, scoring, verdicts and results."""
