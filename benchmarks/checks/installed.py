"""Install outside the checkout, from a built wheel and from a git URL, and run the main job from a read-only install.

python benchmarks/checks/installed.py [PYTHON]

Needs uv and git, and installs the last commit. Run as root, it runs the jobs as `nobody`, who must be able to run
PYTHON; otherwise as the caller.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parents[2]
NOBODY = 65534
UNPRIVILEGED = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def call(*command: object, **keywords) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **keywords).stdout


def install(requirement: object, python: str, environment: Path) -> None:
    call("uv", "venv", "--quiet", "--python", python, environment)
    # Copies, because making links read-only would change uv's cache too.
    call("uv", "pip", "install", "--quiet", "--link-mode=copy", "--python", environment, requirement)
    call("chmod", "-R", "a+rX,a-w", environment)


def main_job(environment: Path, home: Path) -> dict[str, object]:
    home.mkdir()
    if UNPRIVILEGED:
        shutil.chown(home, NOBODY)
    as_user = {"cwd": home, "env": {"HOME": str(home), "PATH": f"{environment}/bin"}, **UNPRIVILEGED}

    def job(command: str):
        return json.loads(call("anchorflow", *command.split(), "--json", **as_user))

    job("sample --documents 2000 --words 500 --topics 5 --out corpus")
    fit = job("fit corpus --topics 5 --by label --out run")
    scored = job("transform run corpus --out scored")
    probe = "import os, anchorflow; print(os.access(anchorflow.__path__[0], os.W_OK))"
    return {
        "user": Path(fit["report"]).owner(),
        "install_is_writable": call("python", "-c", probe, **as_user).strip() == "True",
        "topics": len(job("topics run")),
        "rows_scored": scored["scored"],
        "report_bytes": Path(fit["report"]).stat().st_size,
        "kernels_cached_in_home": len(list(home.rglob("*.nbi"))),
    }


def check(python: str, scratch: Path) -> None:
    scratch.chmod(0o755)
    call("git", "clone", "--quiet", CHECKOUT, scratch / "clone")
    call("uv", "build", "--quiet", "--python", python, "--out-dir", scratch / "dist", scratch / "clone")
    sources = {"wheel": next(scratch.glob("dist/*.whl")), "git": f"git+{(scratch / 'clone').as_uri()}"}
    for name, requirement in sources.items():
        install(requirement, python, scratch / name)
        print(json.dumps({"from": name, **main_job(scratch / name, scratch / f"{name}-home")}), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        check(sys.argv[1] if len(sys.argv) > 1 else sys.executable, Path(folder))
