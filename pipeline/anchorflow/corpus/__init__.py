"""From shards to Arrow batches, to tokens, to counts over one vocabulary."""
