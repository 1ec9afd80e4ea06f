"""The docs stay true: their commands run, their listings are the files in `examples/`, and their links hold."""

import functools
import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest

import pronk
from helpers import ROOT, SMALL, train
from pronk.cli import main
from pronk.config.compose import GROUPS, Composer
from pronk.config.overrides import parse_override
from pronk.config.values import flatten

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Blocks marked `sh` are run here, briefly. Those marked `console` need other machines or a terminal of their own.
BRIEF = ["total_steps=2048", "eval.episodes=1", "eval.max_steps=20", "report.progress=false"]
HELPERS = ("check", "tune", "eval", "export", "record", "compare", "ls", "repeat", "upload", "--help")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def arguments_of(words):
    """None for a command that is not pronk's own, after checking that it exists."""
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    elif words[0] == "pronk" or words[:2] == ["python", "run.py"]:
        return words[1 + (words[0] == "python") :]
    elif words[0] == "python":
        assert (ROOT / words[1]).is_file()
    else:
        assert words[0] in ("pip", "source", "cd")
    return None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_jobs_on_a_page_compose(page, examples):
    for arguments in filter(None, map(arguments_of, commands(page))):
        line = " ".join(arguments)
        if arguments[0] not in HELPERS and not re.search("resume=|search|trials|pbt", line):
            assert main([*arguments, "--cfg"]) == 0, line


@pytest.mark.full
@pytest.mark.timeout(900)  # a page may run a hundred jobs
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if (commands(page) or blocks(page, "python")) and page.stem != "tutorial"],
    ids=lambda page: page.name,
)
def test_the_commands_and_code_on_a_page_run(page, examples, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    for arguments in filter(None, map(arguments_of, commands(page))):
        if arguments[0] == "tune":  # it takes minutes, and has tests of its own
            continue
        line = " ".join(arguments)
        brief = BRIEF + ["sweep.trials=2"] * bool(re.search("search|trials", line))
        brief += ["seed=0"] * bool(re.search(r"\+sweep|seed=range", line))
        brief += ["eval.min_return=null"] * ("smoke" in line) + ["sweep.max_seeds=2"] * ("max_seeds" in line)
        brief += ["total_steps=4096", "sweep.every_steps=2048"] * ("pbt" in line)
        assert main([*arguments, *([] if arguments[0] in HELPERS else brief)]) == 0, line
    for code in blocks(page, "python"):
        if not any(code == file.read_text() for file in ROOT.glob("examples/*.py")):
            exec(code, {"__name__": "docs"})


@pytest.mark.parametrize(
    "file",
    [
        "corridor.py",
        "cold_store.py",
        "parking.py",
        "bit_flipping.py",
        "awr.py",
        "conf/algo/awr.yaml",
        "qlearning.py",
        "c51.py",
        "own_critic.py",
        "dependent_actions.py",
        "planner.py",
        "experiments/reach.yaml",
    ],
)
def test_an_example_is_listed_in_the_docs_as_it_is(file):
    assert any((ROOT / "examples" / file).read_text() in page.read_text() for page in PAGES)


def test_the_example_env_is_solved(examples):
    assert train("algo=ppo", "env.id=corridor:Corridor-v0", "total_steps=3e4").eval_return_mean == -9


@pytest.mark.parametrize("collection", ["local_sync", "local_async", "ray_sync", "ray_async"])
def test_the_example_algorithm_learns_in_every_mode(collection, examples):
    assert len(Path("awr.py").read_text().splitlines() + Path("conf/algo/awr.yaml").read_text().splitlines()) < 60
    result = train("algo=awr", f"collection={collection}", "env.id=toys:Bandit-v0", *SMALL, "total_steps=2000")
    assert result.eval_return_mean == 4 and result.return_mean > 3.5


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("mode", ["collection=local_sync", "collection=ray_async collection.fixed_lag=2"])
def test_the_example_with_its_own_head_and_way_of_acting_learns(mode, examples):
    lines = Path("qlearning.py").read_text().splitlines() + Path("conf/algo/qlearning.yaml").read_text().splitlines()
    assert len(lines) < 60 and not [line for line in lines if "from pronk" in line]
    result = train("algo=qlearning", *mode.split(), "total_steps=3e5")
    assert result.eval_return_mean >= 400
    assert list(pronk.load_policy(result.run_dir).blueprint.heads) == ["q"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_the_list_of_keys_is_that_of_the_files_and_has_them_all():
    text, composer = (ROOT / "docs/keys.md").read_text(), Composer()
    assert text == runpy.run_path(ROOT / "docs/keys.py")["page"](), "run make docs"
    choices = [f"{group}={option}" for group in GROUPS[:7] for option in composer.options(group)]
    keys = {key for choice in choices for key in flatten(composer.unresolved([parse_override(choice)]))}
    assert [key for key in keys if f"| `{key}` |" not in text and not key.endswith(".name")] == []


def test_the_api_reference_has_every_public_name():
    assert {*re.findall(r"^::: pronk\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)} == {*pronk.__all__}


def form_of(text):
    """Without its figures, which differ from one run to the next."""
    text = re.sub(r"runs/\w+|\d at a time|─+|[mu]?s, or|gamma=0\.\d+,seed", "", text)
    return " ".join(re.sub(r"(-?\d[\d,]*(\.\d+)?\s*)+", "# ", text).split())


@pytest.mark.full
def test_the_tutorial_works_as_written_and_prints_what_it_shows(store, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    page, printed = ROOT / "docs/tutorial.md", ""
    env, use = blocks(page, "python")
    Path("parking.py").write_text(env)
    for arguments in filter(None, map(arguments_of, commands(page))):
        assert main(arguments) == 0
        printed += capsys.readouterr().out
    exec(use, {})
    assert capsys.readouterr().out.startswith("parked after")
    for line in "".join(blocks(page, "text")).splitlines():
        if not line.strip().startswith(("...", "parked", "(start it", "Bottleneck")):  # they vary, or come later
            assert form_of(line).partition("...")[0] in form_of(printed), line
    assert "gamma=0.99 is better than gamma=0.3" in printed


def test_the_architecture_guide_matches_the_tree():
    tree = blocks(ROOT / "docs/architecture.md", "text")[0]
    actual = {path.name + "/" * path.is_dir() for path in (ROOT / "platform/pronk").glob("[a-z]*")}
    assert set(re.findall(r"(?<=\s)[a-z_]+(?:\.py|/)(?=\s)", tree.partition("platform/pronk/")[2])) == actual - {
        "py.typed"
    }


def test_the_architecture_guide_names_code_that_exists():
    steps = re.findall(r"\d \| `([\w.]+)`, `(\S+\.py)` \|", (ROOT / "docs/architecture.md").read_text())
    assert len(steps) == 10
    for name, file in steps:
        module = importlib.import_module("pronk." + file.removesuffix(".py").replace("/", "."))
        assert functools.reduce(getattr, name.split("."), module)


def test_no_folder_of_the_package_is_crowded():
    package = ROOT / "platform/pronk"
    assert len(list(package.glob("*.py"))) <= 8
    assert not [folder for folder in package.rglob("*/") if len(list(folder.glob("*.py"))) > 14]
