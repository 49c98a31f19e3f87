"""From a path to pieces, and from a piece to Arrow batches."""
