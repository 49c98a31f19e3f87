"""The fitted model, its metrics and its saved form."""
