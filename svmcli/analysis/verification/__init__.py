"""Verification of multipliers or of a saved model against the data, by the KKT check."""
