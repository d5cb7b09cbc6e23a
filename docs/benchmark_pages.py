"""An MkDocs hook. The benchmark tables lie beside their scripts, and become pages of the site.

Links to and from them are written as paths in the repository, so that they also work in its web view.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in sorted((ROOT / "benchmarks" / "results").glob("*.md")):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](../benchmarks/", "](benchmarks/").replace("](../../docs/", "](../../")
