# A first fit. Running it again finishes or confirms the same run, so a scheduler may retry it.
#   CORPUS=corpus RUN=runs/news anchorflow run flows/fit.yaml
job: fit
corpus: ${CORPUS}
out: ${RUN}
topics: 20
# cluster: cluster.yaml
