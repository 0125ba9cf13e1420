"""Solves a declared quadratic program and certifies the solution. No machine is known here by name."""
