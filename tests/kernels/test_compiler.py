"""Machine code on disk is reused while it is right, and never after."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from anchorflow.kernels import compiler

FILES = {
    "__init__.py": "",
    "kernels/__init__.py": "",
    "kernels/inner.py": "from anchorflow.kernels.compiler import inlined\n@inlined\ndef step(x): return x + 1",
    "kernels/between.py": "from anchorflow.kernels.inner import step",
    "kernels/outer.py": (
        "from anchorflow.kernels.between import step\nfrom anchorflow.kernels.compiler import kernel\n"
        "@kernel\ndef run(x): return step(x)"
    ),
}
PROGRAM = "from anchorflow.kernels.outer import run; print(run(1), len(run.stats.cache_hits))"


def test_an_upgrade_another_cpu_or_a_damaged_file_compiles_again(tmp_path):
    kernels = tmp_path / "anchorflow/kernels"
    kernels.mkdir(parents=True)
    for name, text in FILES.items():
        (kernels.parent / name).write_text(text)
    shutil.copy(compiler.__file__, kernels)

    def result_and_hits(**variables):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        return subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], env=environment, text=True).split()

    def indexes() -> list[Path]:
        return list(tmp_path.rglob("*.nbi"))

    assert result_and_hits() == ["2", "0"]
    indexes()[0].write_bytes(b"")
    assert result_and_hits() == ["2", "0"]
    assert result_and_hits() == ["2", "1"]
    (kernels / "inner.py").write_text(FILES["kernels/inner.py"].replace("+ 1", "+ 2"))
    assert result_and_hits() == ["3", "0"]
    assert result_and_hits(NUMBA_CPU_NAME="generic") == ["3", "0"]
    assert len(indexes()) == 3
