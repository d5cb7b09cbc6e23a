"""The examples of the manual run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.S) for name, path in PAGES.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples(page, request, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {"__name__": "example"}
    for block in EXAMPLES[page]:
        if "../shared/" in block:
            request.getfixturevalue("shared_data")
        exec(compile(block, page, "exec"), names)


def test_links():
    for path in PAGES.values():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text("utf-8")):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
