"""The working-set route, which solves a large dual as a sequence of subproblems."""
