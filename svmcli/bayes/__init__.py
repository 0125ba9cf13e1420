"""The numerical methods of the relevance vector machine and the Bayes point machine."""
