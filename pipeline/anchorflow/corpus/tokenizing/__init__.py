"""From Arrow batches to cached blocks of word ids. Nothing here depends on the rest of the corpus but duplicates."""
