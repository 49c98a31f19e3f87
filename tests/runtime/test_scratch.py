import os
import subprocess
import sys
import tempfile
from pathlib import Path

from anchorflow.runtime.scratch import temporary_folder

KILLED = """
import os, pathlib
from anchorflow.runtime.scratch import temporary_folder
with temporary_folder() as folder:
    pathlib.Path(folder, "corpus").write_text("private")
    os.kill(os.getpid(), 9)
"""


def test_a_killed_jobs_folder_is_removed_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary_folder() as living:
        subprocess.run([sys.executable, "-c", KILLED], env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
        assert len(list(tmp_path.rglob("corpus"))) == 1
        with temporary_folder():
            assert not list(tmp_path.rglob("corpus"))
            assert Path(living).is_dir()
    assert not list(tmp_path.iterdir())
