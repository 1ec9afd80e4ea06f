"""The env always gets the real value, and no name, file or MLflow record does."""

import re
import shutil
from pathlib import Path

import pytest

import pronk
import quirks
from helpers import LOCAL, QUIET, SMALL, quick, result_of
from pronk.cli import main
from pronk.store.folder import Folder
from pronk.text import redaction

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


@pytest.mark.parametrize(
    "url",
    [pytest.param("'${oc.env:SIM_URL}'", marks=pytest.mark.full), "'tcp://me:${oc.env:SIM_PASSWORD,hunter2}@sim/a'"],
)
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


@pytest.mark.full
@pytest.mark.parametrize("parallel", [1, 2])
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
        ("obs_key", "observation", False),
        ("sort_key", "episode/return_mean", False),
        ("goal_key", "desired_goal", False),
        ("view_key", "robot0_eye_in_hand_image", False),
        ("cache_key", "9e107d9d372bb6826bd81d3542a419d6", False),
        ("key", "C#", False),
        ("door_keys", ["red", "YellowKey2"], False),
        ("OBS_KEY", "observation", False),
        ("key_file", "/home/me/.ssh/id_ed25519", False),
        ("api_key_env", "SIM_KEY", False),
        ("render_pass", "depth", False),
        ("monkey", "a81f3c9d", False),
        ("auth", "basic", False),
        ("secrets", ["red", "blue"], False),
        ("walls", ["***", "*.*"], False),
        ("words", ["password", "banana"], False),
        ("revision", "9e107d9d372bb6826bd81d3542a419d6aa01bc23", False),
        ("image", "ubuntu:22.04@sha256:0123", False),
        ("model", "models:/walker@champion", False),
        ("model", "hf_walker_with_a_long_name", False),
        ("url", "ssh://git@host/sim.git", False),
        ("url", "postgresql://me@db/runs", False),
        ("url", "abfss://runs@lab.dfs.core.windows.net/a", False),
        ("url", "https://sim/a?key=level&sort_key=time", False),
        ("url", "https://${oc.env:SIM_TOKEN}@sim/a", False),
        ("headers", {"Authorization": "Bearer ${oc.env:SIM_TOKEN}"}, False),
        ("prompt", "The bearer holds the key: find the secret door", False),
    ],
)
def test_what_counts_as_a_secret(key, value, hidden):
    tree = {"env": {"kwargs": {key: value}}}
    assert (redaction.redacted(tree) != tree) == hidden


PLAIN = "opensesame"
DRAWN = "q7Zp2Lx9Vb4Nc8Rt1Ks6"


@pytest.mark.parametrize(
    "kwargs",
    [
        *(
            {name: PLAIN}
            for name in ("wandb_key", "openaiKey", "LAB_KEY", "db_pass", "api_key_2", "github_pat", "auth")
        ),
        *({name: DRAWN} for name in ("key", "lab_key", "token_for_sim", "license", "cookie")),
        {"wandb": {"key": PLAIN}},
        {"secrets": {"sim": PLAIN}},
        {"api_keys": [PLAIN]},
        {"auth": ["me", PLAIN]},
        {"headers": {"X-Api-Key": PLAIN}},
        {"headers": [["Authorization", PLAIN]]},
        {"headers": [f"Authorization: Basic {PLAIN}"]},
        {"variables": [{"name": "SIM_PASSWORD", "value": PLAIN}]},
        {"arguments": ["--fast", "--token", PLAIN]},
        *(
            {"given": text}
            for text in (
                f"https://{PLAIN}@sim/a",
                f"git+https://{PLAIN}:x-oauth-basic@host/sim.git",
                f"wss://{PLAIN}:@sim",
                f"https://{DRAWN}:{PLAIN}@sim",
                f"ssh://{DRAWN}@sim",
                f"redis://:{PLAIN}@sim",
                f"https://proxy/?to=https://{PLAIN}@sim",
                f"https://sim/a?key={DRAWN}",
                f"https://sim/a?sv=2024&sig={DRAWN}%3D",
                f"https://sim/a?X-Amz-Credential={PLAIN}&X-Amz-Signature={DRAWN}",
                f"https://sim/a?code={DRAWN}",
                f"https://sim/a#access_token={PLAIN}",
                f"https://sim/t/{DRAWN}/a",
                f"https://hooks.slack.com/services/T0/B0/{DRAWN}",
                f"https://discord.com/api/webhooks/12/{DRAWN}",
                f"https://api.telegram.org/bot12:{DRAWN}/send",
                f"me:{PLAIN}@sim:5432",
                f"host=db password={PLAIN} user=me",
                f"AccountKey={PLAIN}==;AccountName=lab",
                f"sim --api-key {PLAIN} --fast",
                f"sim --token={PLAIN}",
                f'{{"user": "me", "password": "{PLAIN}"}}',
                f"Bearer {DRAWN}",
                f"eyJ{DRAWN}.{DRAWN}.{DRAWN}",
                f"-----BEGIN RSA PRIVATE KEY-----\n{DRAWN}\n-----END RSA PRIVATE KEY-----",
                *(prefix + DRAWN for prefix in ("ghp_", "hf_", "sk-proj-", "glpat-", "xoxb-", "AIza")),
            )
        ),
    ],
    ids=lambda kwargs: re.sub(r"\W+", " ", str(kwargs))[:50],
)
def test_a_secret_is_hidden_however_it_is_given_and_its_stand_in_is_known(kwargs):
    tree = {"env": {"kwargs": kwargs}}
    stored = redaction.redacted(tree)
    assert not re.search(f"{PLAIN}|{DRAWN}", str(stored))
    assert redaction.redacted(stored) == stored
    found = redaction.secrets_in(stored)
    assert found.keys() == redaction.secrets_in(tree).keys()
    assert all(redaction.HIDDEN in secrets for secrets in found.values())


def test_tokens_reach_no_file_and_ordinary_keys_resume_unasked(store, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "KEY123-b")
    typed = ["env.kwargs.url='https://hunter2@sim/x'", "env.kwargs.wandb_key=KEY123"]
    others = [
        "env.kwargs.obs_key=pixels",
        "env.kwargs.sort_key=step",
        "env.kwargs.login='${oc.env:LAB_API_KEY,KEY123-d}'",
    ]
    job = ["env.id=quirks:TakesAnything", *typed, *others, "tracking.tags.comet_key=KEY123-c", *store.overrides]
    assert main([*QUIET, *LOCAL, *SMALL, *job, "report.progress=true", "run_dir=run"]) == 0
    with pytest.raises(pronk.Refused) as refusal:
        pronk.train(["resume=run"])
    assert [problem.split()[0] for problem in refusal.value.problems] == ["env.kwargs.url", "env.kwargs.wandb_key"]
    assert pronk.train(["resume=run", *typed, "total_steps=700"]).env_steps >= 700
    assert quirks.TakesAnything.given == {
        "url": "https://hunter2@sim/x",
        "wandb_key": "KEY123",
        "obs_key": "pixels",
        "sort_key": "step",
        "login": "KEY123-b",
    }


def test_a_secret_that_an_earlier_release_stored_still_works_and_is_not_uploaded(store):
    run_dir = quick("env.id=quirks:TakesAnything", "env.kwargs.wandb_key=standing").run_dir
    Folder(run_dir).update_manifest(origin={"versions": {}, "command": "pronk env.kwargs.wandb_key=KEY123"})
    (run_dir / "error.txt").write_text("KEY123 was not accepted")
    config = run_dir / "config.yaml"
    config.write_text(config.read_text().replace("'***'", "KEY123"))
    assert main(["upload", str(run_dir), "--uri", store.uri]) == 0
    assert pronk.train([f"resume={run_dir}"]).status == "finished"
    assert quirks.TakesAnything.given == {"wandb_key": "KEY123"}
    shutil.rmtree(run_dir)


@pytest.mark.full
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
