import pytest

from tests.support.cli import invoke, summary_of
from tests.support.runs import daily_corpus, rows_in

FLOW = """
steps:
  - {job: fit, corpus: corpus, out: "${RUN}", topics: "${TOPICS:-4}", cluster: "${CLUSTER:-}"}
  - {job: name, run: "${RUN}", topic: 0, name: 1984}
  - {job: transform, run: "${RUN}", corpus: corpus, out: scored, keep: [label], min-weight: 0.1}
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUN", "runs/first")
    daily_corpus(tmp_path / "corpus", days=2)


def test_steps_run_in_order_and_a_dry_run_changes_nothing(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW)
    assert summary_of("run", "flow.yaml", "--dry-run")["steps"][0]["documents"] == 400
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "flow.yaml"]

    steps = summary_of("run", "flow.yaml")["steps"]
    assert [step["job"] for step in steps] == ["fit", "name", "transform"]
    assert summary_of("topics", "runs/first")[0]["name"] == "1984"
    assert rows_in(tmp_path / "scored")["label"] == rows_in(tmp_path / "corpus")["label"]


@pytest.mark.parametrize(
    ("flow", "complaint"),
    [
        (FLOW.replace("keep:", "kep:"), "step 3: There is no setting 'kep'. Did you mean 'keep'?"),
        (FLOW.replace("job: name", "job: nme"), "Did you mean 'name'?"),
        (FLOW.replace("steps:", "step:"), "Did you mean 'steps'?"),
        (FLOW.replace("topic: 0", "topic: first"), "Bad value 'first' for topic"),
        (FLOW.replace("out: scored, ", ""), "'out' is required"),
        (FLOW.replace("TOPICS:-4", "NOT_SET"), "NOT_SET is not set"),
        (FLOW + "workers: 2", "'workers' beside `steps`"),
        ("job: run\nflow: flow.yaml", "cannot run another flow"),
        (FLOW.replace("corpus: corpus", "corpus: [a, b]"), "one path or URL"),
        ("job: [fit", "not valid YAML"),
        ("", "Expected `job: NAME`"),
    ],
)
def test_mistakes_are_found_before_any_step_runs(tmp_path, flow, complaint):
    (tmp_path / "flow.yaml").write_text(flow)
    result = invoke("run", "flow.yaml")
    assert result.exit_code == 2
    assert complaint in result.stderr
    assert not (tmp_path / "runs").exists()
