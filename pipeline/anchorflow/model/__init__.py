"""The fitted model: what it shows, how it scores rows, how it is measured, and how it is carried forward."""
