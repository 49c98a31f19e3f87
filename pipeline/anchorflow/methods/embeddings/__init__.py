"""Embeddings as a second view of the documents: `view` scores by them, and `learn` finds topics with them."""
