# Export word co-occurrence with pointwise mutual information. Running it again replaces the export.
#   CORPUS=corpus OUT=pairs anchorflow run flows/cooccurrence.yaml
job: moments
corpus: ${CORPUS}
out: ${OUT}
order: 2
pmi: true
overwrite: true
