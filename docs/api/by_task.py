"""An MkDocs hook that expands an API page's table of tasks into a summary, and a section for each task."""

import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger

log = get_plugin_logger("by_task")
_PAGE = re.compile(r"(.*)\| Task \| Names \|\n\|---\|---\|\n(.*?)\n\n::: (\S+)\n(.*)", re.S)


def on_page_markdown(markdown: str, config: MkDocsConfig, **_: object) -> str:
    if not (found := _PAGE.fullmatch(markdown)):
        return markdown
    opening, rows, path, options = found.groups()
    tasks = {row.split("|")[1].strip(): re.findall(r"`(\w+)`", row) for row in rows.splitlines()}
    handler = config.plugins["mkdocstrings"].get_handler("python")
    package = handler.collect(path, handler.get_options({}))
    if missing := set(package.exports).difference(*tasks.values()):
        log.warning(f"The table of tasks on the page of {path} lacks {', '.join(sorted(missing))}.")

    summary, sections = ["| Task | Name | What it is |", "|---|---|---|"], []
    for task, names in tasks.items():
        sections.append(f"## {task}")
        for name in names:
            label = f"**{task}**" if name == names[0] else ""
            summary.append(
                f"| {label} | [`{name}`][{path}.{name}] | {_first_sentence(package[name].docstring.value)} |"
            )
            sections.append(f"::: {path}.{name}\n{options}")
    return "\n\n".join([opening, "\n".join(summary), *sections])


def _first_sentence(docstring: str) -> str:
    paragraph = " ".join(docstring.split("\n\n")[0].split())
    return re.split(r"(?<=\.)(?<!al\.) (?=[A-Z`])", paragraph)[0].replace("|", "&#124;")
