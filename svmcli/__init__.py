"""Kernel machines on CSV files, with a checked optimum."""
