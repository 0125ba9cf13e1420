"""The options with which a command overrides a saved model's positive class and threshold."""

from svmcli.cli.options import make_option

positive_option = make_option(
    "positive",
    "The class that binary metrics and --threshold describe. Default: the model's.",
    metavar="CLASS",
)
threshold_option = make_option(
    "threshold",
    "Threshold on the positive class's probability or, without probabilities, on f. Default: the model's.",
    type=float,
    metavar="X",
)
