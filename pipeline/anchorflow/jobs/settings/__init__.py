"""Each job's typed settings. These modules import nothing heavy, because `--help` loads them."""
