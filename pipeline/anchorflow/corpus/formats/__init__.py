"""Readers of everything that is not Parquet. Each gives Arrow batches, which are then staged as Parquet."""
