# Find the hidden causes behind records of symptoms, alerts or items.
#   RECORDS=records RUN=runs/causes anchorflow run flows/noisy-or.yaml
job: noisy-or
records: ${RECORDS}
out: ${RUN}
causes: auto
