"""Helpers that know nothing of kernel machines."""
