"""Where work runs and where bytes live: clusters, task graphs, progress and storage."""
