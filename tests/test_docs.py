"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from anchorflow.cli.main import anchorflow as command
from tests.support.corpora import planted_corpus

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_shell(script):
    # A process for each command would spend most of the suite's time on imports, so bash gets only the other lines.
    for part in re.split(r"^(anchorflow .*)$", script, flags=re.MULTILINE):
        if part.startswith("anchorflow "):
            command.main(shlex.split(part, comments=True)[1:], standalone_mode=False)
        elif part.strip():
            subprocess.run(["bash", "-euo", "pipefail", "-c", part], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted_corpus(tmp_path / "corpus")
    if "answers.xlsx" in page.read_text():
        pd.read_parquet("corpus")[["text"]].set_axis(["Answer"], axis=1).to_excel("answers.xlsx", index=False)
    shutil.copy(ROOT / "cluster.yaml", tmp_path)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run_shell(code)
    if page.name == "tutorials.md":
        assert "Billing" in pd.read_csv("rising.csv").name.tolist()
        assert "Delivery" in pd.read_excel("coded.xlsx", engine="calamine").topic_name.tolist()
        assert len(pd.read_parquet("balanced")) == 300


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
