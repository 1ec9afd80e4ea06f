"""`pronk check`."""

import re
from pathlib import Path

import pytest

from pronk.cli import main


def test_it_says_what_was_chosen_and_measured_and_writes_nothing(capsys):
    assert main(["check", "env.id=quirks:Locked"]) == 0
    out, err = capsys.readouterr()
    lines = {line[2:15].strip(): line[15:] for line in out.splitlines()[1:-1]}
    assert (lines["Observation"], lines["Action"]) == ("obs: shape (3,), read as 3 features", "action: Discrete(3)")
    assert (lines["Mask"], lines["Seed"]) == ("info['action_mask']", "repeats")
    assert lines["Model"].startswith("mlp, 64x64 tanh") and "steps a second" in lines["Step"]
    assert float(lines["Random play"].split()[1].rstrip(",")) == pytest.approx(2.5, abs=0.25)  # two doors are legal
    assert out.endswith("Nothing is wrong.\n") and not err and not list(Path().iterdir())


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("job", "status", "message"),
    [
        ("env.id=quirks:Unseeded", 0, "The same seed gave other episodes"),
        ("env.id=quirks:Strays env.kwargs.case=near", 0, "(obs) was 1.5, a little past its bounds"),
        ("env.id=quirks:Paid env.kwargs.prize=0", 0, "Every reward in"),
        ("env.id=toys:Bandit-v0", 0, "The observation never changed"),
        ("env.id=quirks:Scored env.info=[feul]", 0, "env.info names feul"),
        ("env.id=quirks:Strays env.kwargs.case=option", 1, "not in its space"),
        ("env.id=quirks:Sole", 2, "opened once in this process"),
        ("+sweep", 2, "takes no sweep"),
    ],
)
def test_it_names_what_is_wrong(job, status, message, capsys):
    assert main(["check", *job.split()]) == status
    out, err = capsys.readouterr()
    assert message in err and "Nothing is wrong" not in out


@pytest.mark.parametrize(
    "env",
    ["env.id=quirks:Controls", "env.id=quirks:Dice", pytest.param("+experiment=tictactoe_ppo", marks=pytest.mark.full)],
)
def test_it_finds_nothing_wrong_with_a_sound_env(env, capsys):
    assert main(["check", env]) == 0
    assert capsys.readouterr().out.endswith("Nothing is wrong.\n")


@pytest.mark.parametrize(
    ("low", "high", "shown"),
    [("[0,-4]", "[3,4]", "Box([0, -4], [3, 4], (2,))"), ("[-1,-1]", "[1,2]", "Box(-1, [1, 2], (2,))")],
)
def test_each_dimensions_bounds_are_shown(low, high, shown, capsys):
    assert main(["check", "env.id=quirks:Levers", f"env.kwargs={{low:{low},high:{high}}}"]) == 0
    assert f"action: {shown}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("env.vectorization=python collection.num_envs=2000000", "the limit is 100,000"),
        (
            "env.id=quirks:Heavy collection.num_envs=90000",
            r"GiB for collection\.num_envs.*Lower collection\.num_envs\.",
        ),
    ],
)
def test_more_copies_than_can_be_held_or_stepped_are_refused(job, message, capsys):
    assert main(["algo=ppo", "tracking.enabled=false", *job.split()]) == 2
    assert re.search(message, capsys.readouterr().err) and not list(Path().iterdir())
