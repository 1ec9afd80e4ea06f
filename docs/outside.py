"""A hook for MkDocs. The pages link to the README, examples and configs, which it brings into the site."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md", "contributing.md": "CONTRIBUTING.md"}
LINK = re.compile(r"(?s)```.*?```|\]\((?!http)([^)#]+)")


def _target(match: re.Match[str], page: Path) -> Path | None:
    return (page.parent / match[1]).resolve() if match[1] else None


def _in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return next((page for page, source in PAGES.items() if source == name), f"source/{name.lstrip('.')}.md")


def _listing(path: Path) -> str:
    files = sorted(one for one in path.iterdir() if one.is_file()) if path.is_dir() else [path]
    blocks = [f"## {one.name}\n\n````{one.suffix[1:]}\n{one.read_text(encoding='utf-8')}````\n" for one in files]
    return "\n".join(["---\nsearch:\n  exclude: true\n---", f"# {path.relative_to(ROOT).as_posix()}\n", *blocks])


def on_files(files: Files, config: Any) -> Files:
    pages = [*DOCS.rglob("*.md"), *(ROOT / name for name in PAGES.values())]
    linked = {_target(match, page) for page in pages for match in LINK.finditer(page.read_text(encoding="utf-8"))}
    for path in filter(None, {*linked, *pages}):
        if not path.is_relative_to(DOCS):
            text = path.read_text(encoding="utf-8") if path in pages else _listing(path)
            files.append(File.generated(config, _in_site(path), content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    name = page.file.src_uri
    source = ROOT / PAGES[name] if name in PAGES else DOCS / name

    def moved(match: re.Match[str]) -> str:
        if (target := _target(match, source)) is None:
            return match[0]
        return "](" + Path(os.path.relpath(DOCS / _in_site(target), (DOCS / name).parent)).as_posix()

    return markdown if name.startswith("source/") else LINK.sub(moved, markdown)
