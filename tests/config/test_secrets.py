"""The env always gets the real value, and no name, file or MLflow record does."""

import re
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, quick, result_of
from pronk import redaction
from pronk.cli import main
from pronk.store.folder import Folder

ENV, URL, KEY = "env.id=quirks:Remote", "env.kwargs.url='tcp://me:hunter2@sim/a'", "env.kwargs.api_key=KEY123"
JOB = [*QUIET, *LOCAL, *SMALL, "report.progress=true", ENV]


@pytest.fixture(autouse=True)
def nothing_leaks(store, capsys, monkeypatch):
    monkeypatch.setattr(redaction, "_seen", set())
    printed = []  # what a test has read itself
    monkeypatch.setattr(capsys, "readouterr", lambda read=capsys.readouterr: printed.extend(out := read()) or out)
    yield
    database = Path(store.uri.removeprefix("sqlite:///"))
    files = [*Path().rglob("*"), *database.parent.rglob("*")]
    for secret in ("hunter2", "KEY123"):
        assert not [
            path for path in files if secret in str(path) or (path.is_file() and secret.encode() in path.read_bytes())
        ]
    assert not re.search("hunter2|KEY123", "".join([*capsys.readouterr(), *printed]))


def test_a_typed_secret_is_asked_for_again_by_its_key(store):
    run_dir = quick(ENV, URL, KEY, "env.kwargs.max_tokens=7", *store.overrides).run_dir
    kwargs = {"url": "tcp://me:***@sim/a", "api_key": "***", "max_tokens": 7}
    assert Folder(run_dir).read_config()["env"]["kwargs"] == kwargs
    with pytest.raises(
        pronk.Refused, match=r"(?s)Give env.kwargs.url=VALUE again.*Give env.kwargs.api_key=VALUE again"
    ):
        pronk.train([f"resume={run_dir}"])
    assert main(["eval", str(run_dir), URL]) == 2
    assert main(["eval", str(run_dir), URL, KEY]) == 0
    assert pronk.train([f"resume={run_dir}", URL, KEY, "total_steps=900"]).env_steps >= 900
    assert "env.kwargs" not in (run_dir / "changes.jsonl").read_text()


@pytest.mark.parametrize("url", ["'${oc.env:SIM_URL}'", "'tcp://me:${oc.env:SIM_PASSWORD,hunter2}@sim/a'"])
def test_a_secret_from_the_environment_is_found_again(url, store, monkeypatch):
    for name, value in {"SIM_URL": "tcp://me:hunter2@sim/a", "SIM_PASSWORD": "hunter2", "SIM_KEY": "KEY123"}.items():
        monkeypatch.setenv(name, value)
    keys = ["env.kwargs.api_key=${oc.env:SIM_KEY}", "env.kwargs.page='https://sim/${env.kwargs.api_key}'"]
    run_dir = quick(ENV, f"env.kwargs.url={url}", *keys, *store.overrides).run_dir
    for steps in (800, 900):
        assert pronk.train([f"resume={run_dir}", f"total_steps={steps}"]).env_steps >= steps
    assert pronk.evaluate(run_dir).return_mean == 5
    monkeypatch.delenv("SIM_KEY")
    with pytest.raises(pronk.Refused, match="or set the environment variable SIM_KEY"):
        pronk.evaluate(run_dir)


@pytest.mark.parametrize("parallel", [1, pytest.param(2, marks=pytest.mark.full)])
def test_each_job_of_a_sweep_gets_its_own_secret(parallel, store, capsys):
    axis = "env.kwargs.url='tcp://me:hunter2@sim/a','tcp://me:hunter2@sim/b'"
    assert (
        main(
            [
                "-m",
                *JOB,
                axis,
                "env={kwargs:{api_key:KEY123}}",
                f"sweep.parallel={parallel}",
                "run_dir=s",
                *store.overrides,
            ]
        )
        == 0
    )
    jobs = Folder.open("s").jobs
    assert [result_of(job.path)["eval_return_mean"] for job in jobs] == [5, 10]
    assert main(["resume=s"]) == 0
    assert main(["resume=s", "total_steps=900", URL, KEY]) == 2
    assert "Carry each on by itself" in capsys.readouterr().err


@pytest.mark.full
def test_a_search_asks_for_its_secret_on_resume(store):
    search = ["-m", *JOB, KEY, "algo.gamma=interval(0.5,0.9)", "sweep.trials=1", "sweep.parallel=1", "run_dir=s"]
    assert main([*search, *store.overrides]) == 0
    assert [main(["resume=s", "sweep.trials=2", *given]) for given in ([], [KEY])] == [2, 0]
    assert [job.outcome() for job in Folder.open("s").jobs] == ["finished"] * 2


def test_an_envs_error_that_quotes_a_secret_is_shown_without_it(capsys):
    assert main([*JOB, "env.kwargs.url='tcp://me:wrong@sim'", KEY]) == 2
    assert "login failed with tcp://me:***@sim and ***" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "value", "hidden"),
    [
        ("apiKey", "abc", True),
        ("url", "https://sim:8080/models/arm@v2", False),
        ("url", "https://sim/?user=me@lab", False),
        ("url", "postgresql://me:a/b@db/runs", True),
        ("start_token", "X", False),
        ("token", "blue", False),
        ("token", "ghp_0a1b2c3d", True),
        ("HF_TOKEN", "abc", True),
        ("db_password", 1234, True),
        ("credentials", {"user": "abc"}, True),
        ("url", "https://sim/?access_token=abc&a=1", True),
        ("url", "https://sim:8080/a", False),
        ("tokenizer", "abc", False),
        ("eos_token", "</s>", False),
        ("secret", 3, False),
        ("token", "", False),
    ],
)
def test_what_counts_as_a_secret(key, value, hidden):
    tree = {"env": {"kwargs": {key: value}}}
    assert (redaction.redacted(tree) != tree) == hidden


@pytest.mark.parametrize(
    ("axis", "names"),
    [
        ("start_token=X,O", ["start_token=X", "start_token=O"]),
        ("api_key=first-key,KEY123", ["api_key=***(1)", "api_key=***(2)"]),
    ],
)
def test_hiding_a_value_never_merges_settings(axis, names, store):
    sweep = [*JOB, "env.id=toys:Marked", f"env.kwargs.{axis}", "seed=range(4)", "total_steps=64", "sweep.parallel=1"]
    assert main(["-m", *sweep, "run_dir=s"]) == 0
    for given in ("s", [job.path for job in Folder.open("s").jobs]):
        assert pronk.compare(given).verdict.startswith(f"{names[0]} is better than {names[1]}")
    assert main(["repeat", str(Folder.open("s").jobs[0].path)]) == (2 if "***" in names[0] else 0)


def test_a_url_with_no_password_is_recorded_as_it_is():
    url = "https://sim:8080/models/arm@v2"
    run_dir = quick("env.id=toys:Marked", f"env.kwargs.url='{url}'").run_dir
    assert Folder(run_dir).read_config()["env"]["kwargs"] == {"url": url}
