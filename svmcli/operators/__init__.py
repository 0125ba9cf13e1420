"""Regularization networks that penalise ‖Pf‖² for an operator P."""
