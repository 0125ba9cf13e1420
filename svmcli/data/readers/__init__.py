"""Readers that convert a file, an array or a data frame to a `Table`."""
