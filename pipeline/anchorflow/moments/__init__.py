"""Co-occurrence statistics of a sharded count matrix, stored or factored."""
