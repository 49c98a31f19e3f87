"""From pieces of text to blocks of word ids, and their cache. Nothing here depends on the rest of the corpus."""
