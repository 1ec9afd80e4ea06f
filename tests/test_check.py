"""`pronk check`."""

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


@pytest.mark.parametrize("env", ["env.id=quirks:Controls", "env.id=quirks:Dice", "+experiment=tictactoe_ppo"])
def test_it_finds_nothing_wrong_with_a_sound_env(env, capsys):
    assert main(["check", env]) == 0
    assert capsys.readouterr().out.endswith("Nothing is wrong.\n")
