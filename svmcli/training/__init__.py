"""Training: from a dataset and options to a model."""
