#!/usr/bin/env bash
# Runs the nightly flow under Airflow and under Prefect, on a sampled corpus in a scratch folder: `make schedulers`.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Only the scratch databases below may be reached, whatever this shell is set up for.
unset "${!AIRFLOW@}" "${!PREFECT@}"
export ANCHORFLOW=$root/.venv/bin/anchorflow ANCHORFLOW_FLOW=$root/flows/nightly.yaml
export CORPUS=$scratch/corpus RUN=$scratch/run SCORED=$scratch/scored
export DO_NOT_TRACK=1 SCARF_ANALYTICS=false OTEL_SDK_DISABLED=true
export AIRFLOW_HOME=$scratch/airflow AIRFLOW__CORE__DAGS_FOLDER=$scratch/dags AIRFLOW__CORE__LOAD_EXAMPLES=false
export AIRFLOW__CORE__HOSTNAME_CALLABLE=socket.gethostname AIRFLOW__API__HOST=127.0.0.1
export PREFECT_HOME=$scratch/prefect PREFECT_SERVER_API_HOST=127.0.0.1 PREFECT_SERVER_ALLOW_EPHEMERAL_MODE=true
export PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
export PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS=180

python() { "$root/.venv/bin/python" "$@"; }

add_shard() {
  python -c "from anchorflow.synthetic import plant
plant(600, 20).write('$CORPUS', 2000, 80, seed=$1, first_id=2000 * $1)"
}

expect_scored() {
  python -c "import pyarrow.parquet as pq
ids = sorted(pq.read_table('$SCORED')['id'].to_pylist())
assert ids == list(range($2)), f'$1 left {len(ids)} scored rows, not $2'
print('$1: $2 rows scored, each once')"
}

# A retry would come only after five minutes, so the time limit shows one.
expect_no_retry() {
  local status=0
  RUN=$scratch/missing timeout 240 "${@:2}" >refused.log 2>&1 || status=$?
  if [[ $status != 1 ]] || ! grep -q "There is no run" refused.log; then
    cat refused.log
    exit 1
  fi
  echo "$1: bad input failed the run, with no retry"
}

airflow_run=("$root/.venv-airflow/bin/airflow" dags test anchorflow_nightly)
prefect_run=("$root/.venv-prefect/bin/python" "$root/flows/schedulers/prefect_flow.py")

add_shard 0
"$ANCHORFLOW" run "$root/flows/fit.yaml"

add_shard 1
mkdir dags
cp "$root/flows/schedulers/airflow_dag.py" dags/
"$root/.venv-airflow/bin/airflow" db migrate >/dev/null
"${airflow_run[@]}"
expect_scored Airflow 4000
expect_no_retry Airflow "${airflow_run[@]}"

add_shard 2
"${prefect_run[@]}"
expect_scored Prefect 6000
expect_no_retry Prefect "${prefect_run[@]}"

"$ANCHORFLOW" versions "$RUN"
