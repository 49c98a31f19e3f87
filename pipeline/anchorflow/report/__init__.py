"""The HTML page and the aggregates behind it."""
