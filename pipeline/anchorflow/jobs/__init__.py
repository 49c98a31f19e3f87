"""One module for each job; each reads as the list of its stages."""
