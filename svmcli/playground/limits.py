"""The playground's limits. This module imports no NumPy, so that `--help` is quick."""

MAX_POINT_COUNT = 300
TIME_LIMIT_SECONDS = 5  # For one state, including its primal.
MAX_REQUEST_BYTES = 100_000
