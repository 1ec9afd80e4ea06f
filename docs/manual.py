"""Gather the manual's pages for Zensical, with the README, examples and configs that they link to."""

import os
import re
import shutil
from pathlib import Path

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
STAGED = ROOT / "build/manual"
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


def _with_site_links(page: Path) -> str:
    """Return a page's text, with each link leading to where its target lies in the site."""

    def moved(match: re.Match[str]) -> str:
        if (target := _target(match, page)) is None:
            return match[0]
        return "](" + Path(os.path.relpath(STAGED / _in_site(target), (STAGED / _in_site(page)).parent)).as_posix()

    return LINK.sub(moved, page.read_text(encoding="utf-8"))


def stage() -> None:
    """Gather the pages, their images and a listing of each file that they link to."""
    shutil.rmtree(STAGED, ignore_errors=True)
    shutil.copytree(DOCS / "images", STAGED / "images")
    pages = [*DOCS.rglob("*.md"), *(ROOT / name for name in PAGES.values())]
    linked = {_target(match, page) for page in pages for match in LINK.finditer(page.read_text(encoding="utf-8"))}
    for path in filter(None, {*linked, *pages}):
        if path in pages or not path.is_relative_to(DOCS):
            file = STAGED / _in_site(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_with_site_links(path) if path in pages else _listing(path), encoding="utf-8")


if __name__ == "__main__":
    stage()
