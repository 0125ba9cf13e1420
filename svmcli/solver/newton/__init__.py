"""Newton's method on the KKT equations of the free variables."""
