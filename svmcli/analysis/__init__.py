"""Analyses that train several machines: the regularization path and the equivalence of operators."""
