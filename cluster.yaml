# Two worker processes on this machine, listening on loopback only. docs/clusters.md shows other clusters.
module: distributed
class: LocalCluster
kwargs:
  n_workers: 2
  threads_per_worker: 1
  host: 127.0.0.1
  protocol: tcp
  dashboard_address: 127.0.0.1:0
  scheduler_kwargs:
    dashboard: false
config:
  # Dask tells glibc to hand freed memory back at once, so every task pays to map its arrays again.
  distributed.nanny.pre-spawn-environ:
    MALLOC_TRIM_THRESHOLD_: 134217728
    MALLOC_MMAP_THRESHOLD_: 33554432
