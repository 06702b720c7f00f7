"""How good a model is, overall and for each subgroup."""
