# Export word co-occurrence with pointwise mutual information.
#   CORPUS=corpus OUT=pairs anchorflow run flows/cooccurrence.yaml
job: moments
corpus: ${CORPUS}
out: ${OUT}
order: 2
pmi: true
