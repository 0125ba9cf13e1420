"""The fitted model: prediction, metrics, the model file and export. Nothing here imports CVXPY."""
