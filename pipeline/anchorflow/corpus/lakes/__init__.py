"""Delta and Iceberg tables as corpora. Their libraries read the log; workers read the data files with Arrow alone."""
