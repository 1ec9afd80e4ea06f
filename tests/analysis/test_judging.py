"""`pronk eval --against` plays controllers on the same episodes, from scenarios as people save them."""

from pathlib import Path

import numpy as np
import pandas
import pytest

import pronk
import toys
from helpers import quick
from pronk.analysis.baselines.paired import Estimate
from pronk.cli import main
from pronk.config.scenarios import Scenario, read_scenarios
from pronk.errors import PronkError

EXPECTED = [Scenario("a é", 7, {"bonus": 0.5}, {"slope": 2}), Scenario("b", None, {"bonus": 1250}, {})]
SAVED = {
    "plain.csv": "name,seed,bonus,slope\na é,7,0.5,2\nb,,1250,\n",
    "excel.csv": "\ufeffname,seed,bonus,slope,,\r\na é,7,0.5,2,,\r\nb,,1250,,,\r\n,,,,,\r\n",
    "german.csv": "sep=;\nname;seed;bonus;slope\na é;7;0,5;2\nb;;1250;\n",
    "tabs.tsv": "name\tseed\tbonus\tslope\ra é\t7\t5e-1\t2\rb\t\t1250",
    "typed.csv": '\nname, seed, options.bonus, kwargs.slope\n\n"a é" , 7, .5, 2\nb, , 1250\n',
    "pandas.csv": ",name,seed,bonus,slope\n0,a é,7.0,0.5,2.0\n1,b,,1250.0,\n",
    "list.yaml": "- {name: a é, seed: 7, bonus: 5e-1, slope: 2}\n- name: b\n  options: {bonus: 1250}\n",
    "named.yml": "scenarios:\n  a é: {seed: 7, options: {bonus: 0.5}, kwargs: {slope: 2}}\n  b: {bonus: 1250}\n",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    job = ["algo=ppo", "env.id=toys:Throttle", "algo.constraints={fuel:5.2}", "env.info=[time]", "total_steps=100"]
    return quick(*job, f"run_dir={tmp_path_factory.mktemp('judged')}/run").run_dir


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_scenarios(name):
    Path(name).write_bytes(SAVED[name].encode())
    assert read_scenarios(name, {"slope"}.__contains__) == EXPECTED


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b'bonus\n"1,250"\n', "line 2, bonus: 1,250 could be more than one number"),
        (b"bonus;slope\n1.250;2\n", "could be more than one number"),
        (b"bonus\n0,5\n", "more values than there are columns"),
        (b"bonus,bonus\n1,2\n", "two columns named bonus"),
        (b"1\n2\n", "must begin with a row of column names"),
        (b"bonus\n", "has 0"),
        (b'name\n"a\nb\n', "never closed"),
        ("name\né\n".encode("cp1252"), "save it as CSV UTF-8"),
        (b"seed\n1.5\n", "not a whole number"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(content, text):
    Path("days.csv").write_bytes(content)
    with pytest.raises(pronk.Refused, match=text):
        read_scenarios("days.csv", bool)


def test_yaml_and_lists_have_the_same_numbers_as_cells():
    Path("days.yaml").write_text(
        "- {Seed: 3, at: 12:30, code: 010, text: '5', low: \u22125, each: [1e-3, true]}", "utf-8"
    )
    options = {"at": "12:30", "code": "010", "text": "5", "low": -5, "each": [0.001, True]}
    assert read_scenarios("days.yaml", lambda _: False) == [Scenario("1", 3, options)]


def test_controllers_and_runs_play_the_same_episodes_and_differ_by_exactly_their_play(run):
    found = pronk.evaluate(run, 5, against={"half": toys.half_open, "opening": toys.Opening, "same": run})
    assert found.difference("same") == (0, 0, 0) and len(set(found.returns)) == 5
    returns = {name: figures["return"] for name, figures in found.figures.items()}
    np.testing.assert_allclose(returns["half"] - returns["opening"], 15 - 7.15, atol=1e-5)
    assert found.estimate("opening", "fuel_sum").mean == pytest.approx(5.5)
    assert found.info["time_mean"] == 10 and "half is within it, opening is over it" in found.verdict
    row = found.differences.set_index(["against", "figure"]).loc["half", "fuel_sum"]
    assert (row.other, row.difference) == pytest.approx((5, found.info["fuel_sum"] - 5))


def test_the_command_writes_a_row_for_each_episode_and_a_report_in_which_text_stays_text(run, capsys):
    Path("days.csv").write_text("name,bonus\n=1+1,1\n<b>,2\n")
    given = ["--against", "toys:half_open", "--scenarios", "days.csv", "--out", "out", "env.kwargs.slope=1,2"]
    assert main(["eval", str(run), *given]) == 0
    assert "slope=2: policy - toys:half_open" in capsys.readouterr().out
    table = pandas.read_csv("out/episodes.csv").query("controller == 'toys:half_open'")
    assert table["scenario"].tolist() == ["'=1+1", "<b>"] * 2 and table["seed"].nunique() == 2
    np.testing.assert_allclose(table["return"], 15 * table["kwargs.slope"] + 10 * table["options.bonus"], atol=0.1)
    page = Path("out/report.html").read_text()
    assert page.count("<img") == 4 and "Robustness" in page and "scenario <b>" not in page


def test_an_interval_covers_the_truth_as_often_as_it_claims_though_repeats_go_together():
    rng = np.random.default_rng(0)
    clusters = np.arange(8).repeat(5)
    found = [Estimate.of(rng.normal(size=8)[clusters] + rng.normal(0, 0.1, 40), clusters) for _ in range(1000)]
    assert 0.93 < np.mean([one.low < 0 < one.high for one in found]) < 0.97


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"scenarios": [{"bonsu": 1}]}, "give bonsu, but .* neither reads it"),
        ({"scenarios": [{"kwargs.slop": 1}]}, "cannot be made with"),
        ({"against": "toys:missing"}, "cannot import"),
        ({"against": "no_such_folder"}, "neither a run's folder, nor a controller"),
        ({"against": lambda obs, info: 0}, r"is called as act\(obs\)"),
        ({"scenarios": [{"unit": float("nan")}]}, r"info \(fuel\) that is not finite"),
        ({"against": lambda obs: 0.5}, "does not have the action space's shape"),
        ({"against": lambda obs: [np.nan, 0]}, "not in the action space"),
    ],
)
def test_a_mistake_is_named(given, text, run):
    with pytest.raises(PronkError, match=text):
        pronk.evaluate(run, 1, **given)
