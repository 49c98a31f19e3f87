# Take in the day's shards, add topics for any new themes, and score. With nothing new, neither step does anything.
#   CORPUS=corpus RUN=runs/news SCORED=scored anchorflow run flows/nightly.yaml
steps:
  - job: update
    run: ${RUN}
    corpus: ${CORPUS}
    grow: true
    retain: 14
    # cluster: cluster.yaml

  - job: transform
    run: ${RUN}
    corpus: ${CORPUS}
    out: ${SCORED}
    # cluster: cluster.yaml
