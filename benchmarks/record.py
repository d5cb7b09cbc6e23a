"""The recorded tables. Each stands in one page, between `<!-- its-name -->` and `<!-- end -->`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "docs" / "benchmarks.md", *sorted((ROOT / "benchmarks" / "results").glob("*.md"))]


def page_of(name: str) -> Path:
    pages = [page for page in PAGES if f"<!-- {name} -->\n" in page.read_text("utf-8")]
    if len(pages) != 1:
        raise LookupError(f"<!-- {name} --> must stand in one page of benchmarks/results, and stands in {len(pages)}.")
    return pages[0]


def _split(name: str) -> tuple[str, str, str]:
    before, mark, rest = page_of(name).read_text("utf-8").partition(f"<!-- {name} -->\n")
    table, end, after = rest.partition("<!-- end -->")
    return before + mark, table, end + after


def write(name: str, text: str) -> None:
    before, _, after = _split(name)
    page_of(name).write_text(f"{before}{text}\n{after}", "utf-8")


def read(name: str) -> tuple[list[str], list[list[str]]]:
    """The headers and the rows of a table."""
    headers, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in _split(name)[1].splitlines())
    return headers, rows
