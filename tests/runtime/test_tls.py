"""The TLS cluster file of docs/clusters.md, against a scheduler that demands a certificate."""

import re
from pathlib import Path

from distributed import Security

from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.tasks import compute, task
from tests.support.clusters import two_workers

PAGE = Path(__file__).parents[2] / "docs" / "clusters.md"


def test_the_documented_file_joins_a_tls_cluster(tmp_path, monkeypatch):
    (tmp_path / "cluster.yaml").write_text(re.search(r"with TLS\s+```yaml(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    security = Security.temporary()
    (tmp_path / "ca.pem").write_text(security.tls_ca_file)
    (tmp_path / "client.pem").write_text(security.tls_client_cert)
    (tmp_path / "client.key").write_text(security.tls_client_key)
    with two_workers(processes=False, protocol="tls", security=security) as client:
        monkeypatch.setenv("CERTIFICATES", str(tmp_path))
        monkeypatch.setenv("DASK_HOST", client.scheduler.address.removeprefix("tls://"))
        with open_cluster(ClusterOptions(cluster=str(tmp_path / "cluster.yaml"), cluster_timeout=20)):
            assert compute(task(abs, -1)) == 1
