"""Compiled loops and small dense algebra: arrays in, arrays out."""
