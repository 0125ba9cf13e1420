"""Kernel functions, and blocks and products of their Gram matrices."""
