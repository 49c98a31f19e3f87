"""The jobs. `catalog` lists them, and `pipeline` is the way from a corpus to a published version."""
