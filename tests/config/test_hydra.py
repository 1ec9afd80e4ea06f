"""What Hydra's users type either works as they know it, or is refused with what to use instead."""

import itertools
import time
from pathlib import Path

import pytest

from helpers import configure
from pronk.cli import main
from pronk.commands import launch
from pronk.config.values import dump, flatten

FILES = {
    "experiments/short.yaml": "env: {kwargs: {a: {b: 1}}}\nseed: 1",
    "experiments/seven.yaml": "seed: 7",
    "experiments/ppg.yaml": "defaults:\n  - override /algo: ppg",
    "experiments/team/eight.yaml": "seed: 8",
    "experiments/here.yaml": "defaults:\n  - /site: lab\n  - _self_\nseed: 2",
    "experiments/joblib.yaml": "defaults:\n  - override /hydra/launcher: joblib",
    "conf/site/lab.yaml": "# @package _global_\ntotal_steps: 99",
    "conf/site/home.yaml": "# @package _global_\ntotal_steps: 11",
    "conf/paths/nas.yaml": "root: /nas",
    "conf/sim/fast.yaml": "speed: 3",
}


@pytest.fixture(autouse=True)
def files():
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("+experiment=short env={kwargs:{a:{c:2}}}", {"env.kwargs.a.b": 1, "env.kwargs.a.c": 2}),
        ("+experiment=short +experiment=seven", {"env.kwargs.a.b": 1, "seed": 7}),
        ("+experiment=[seven,short]", {"seed": 1}),
        ("+experiment=cartpole_ppo +experiment=ppg", {"algo.name": "ppg", "total_steps": 98_000}),
        ("+experiment=[acrobot_impala,seven] collection=ray_sync", {"seed": 7, "collection.rollout_length": 16}),
        ("+experiment=team/eight", {"seed": 8}),
        ("+site=lab", {"total_steps": 99}),
        ("+experiment=here site=home", {"total_steps": 11, "seed": 2}),
        ("+experiment=here ~site", {"total_steps": 500_000}),
        ("+paths=nas paths.root=/mnt run_dir=${paths.root}/a", {"run_dir": "/mnt/a"}),
        ("+sim@env.kwargs=fast", {"env.kwargs.speed": 3}),
        ("model.hidden=[64,64,8] model.hidden.0=32 ~model.hidden.2", {"model.hidden": [32, 64]}),
        ("algo=ppo algo.lr.0.1=1e-4", {"algo.lr": [[0, 1e-4], [500_000, 0]]}),
        ("run_dir=outputs/${now:%Y}", {"run_dir": f"outputs/{time.strftime('%Y')}"}),
    ],
)
def test_it_composes(typed, expected, caplog):
    values = flatten(dump(launch.interpret(typed.split(), False, [], opens_env=False)))
    assert {key: values[key] for key in expected} == expected and not caplog.text


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("job total_steps=1", "'job' is not an override"),
        ("hydra/launcher=joblib -m seed=1,2", "sweep.parallel"),
        ("+experiment=joblib", "sweep.parallel"),
        ("hydra/sweeper=optuna", "sweep.trials"),
        ("tracking.experiment=${hydra:job.name}", "Use a key such as ${algo.name}"),
        ("--config-name mine", "+experiment=NAME"),
        ("--config-path conf", "--config-dir"),
        ("model.hidden=[4] model.hidden.3=1", "model.hidden.3 cannot be set"),
        ("algo=[ppo,ppg]", "-m algo=A,B"),
        ("+site=moon", "Choose from home, lab"),
        ("run_dir=???", "run_dir cannot be resolved"),
        ("-m seed=shuffle(range(1000000000))", "over the limit of 1000 jobs"),
    ],
)
def test_it_is_refused_with_what_to_use(typed, message, capsys):
    assert main([*typed.split(), "--cfg"]) == 2
    assert message in capsys.readouterr().err


def test_a_group_whose_keys_nothing_reads_gets_a_warning(caplog):
    assert configure("+paths=nas") == configure()
    assert "The keys under paths have no effect" in caplog.text


def test_a_sweep_keeps_a_fixed_experiment_beside_swept_ones_and_has_one_now():
    typed = ["+experiment=short", "+experiment=seven,team/eight", "+site=lab,home", "tracking.experiment=${now:%f}"]
    configs = [config for _, config in launch.interpret(typed, True, [], opens_env=False).grid()]
    assert [(one.seed, one.total_steps) for one in configs] == [(7, 99), (7, 11), (8, 99), (8, 11)]
    assert all(one.env.kwargs for one in configs) and len({one.tracking.experiment for one in configs}) == 1


def test_no_job_of_a_sweep_keeps_a_value_of_the_one_before():
    typed = ["+experiment=short,seven", "total_steps=1000,2000", "env.kwargs.x=1,true,1.0"]
    configs = [config for _, config in launch.interpret(typed, True, [], opens_env=False).grid()]
    points = itertools.product(["short", "seven"], [1000, 2000], ["1", "true", "1.0"])
    alone = [[f"+experiment={name}", f"total_steps={steps}", f"env.kwargs.x={x}"] for name, steps, x in points]
    assert [repr(one) for one in configs] == [repr(launch.interpret(one, False, [], opens_env=False)) for one in alone]


def test_version_and_hydras_way_to_print_a_config(capsys):
    assert main(["--version"]) == 0 and capsys.readouterr().out.startswith("pronk 0.")
    assert main(["--cfg", "job", "--resolve"]) == main(["--cfg=job"]) == 0
