"""Each `algo.optimizer` steps as torch's own does, compiled, under every scheme, and across a resume."""

import dataclasses
import functools

import pytest
import torch

import own_agents
import pronk
from cases import Case, Side, random_batch
from helpers import checkpoint, quick
from pronk.backends.flat_parameters import FlatParameters

full = pytest.mark.full
optim = torch.optim


def target(name, **keys):
    return {"_target_": f"torch.optim.{name}", **keys}, functools.partial(getattr(optim, name), **keys)


def muon(parameters, lr, weight_decay):
    wide = [one for one in parameters if one.dim() == 2 and min(one.shape) >= 16]
    rest = [one for one in parameters if all(one is not other for other in wide)]
    each = [
        optim.Muon(wide, lr, weight_decay, adjust_lr_fn="match_rms_adamw"),
        optim.AdamW(rest, lr, eps=1e-3, weight_decay=weight_decay),
    ]
    return each


RULES = {
    "adamw": ("adamw", functools.partial(optim.AdamW, eps=1e-3)),
    "muon": ("muon", muon),
    "RMSprop": target("RMSprop", momentum=0.5, centered=True, eps=1e-3),
    "own": ({"_target_": "own_agents:Lion"}, lambda parameters, lr, weight_decay: own_agents.Lion(parameters, lr)),
    "RAdam": target("RAdam", eps=1e-3),
    "adam": ("adam", functools.partial(optim.Adam, eps=1e-3)),
    "SGD": target("SGD", momentum=0.9, nesterov=True),
    "Adam": target("Adam", amsgrad=True, eps=1e-3),
    **{name: target(name, eps=1e-3) for name in ("AdamW", "NAdam", "Adamax", "Adagrad", "Adadelta")},
}
NAMES = [*list(RULES)[:5], *(pytest.param(name, marks=full) for name in list(RULES)[5:])]
ONE_STEP = {"epochs": 1, "minibatch_size": 64, "max_grad_norm": 0.3, "critic_lr_factor": 1.0, "adam_beta1": 0.9}


def falling(env_steps):
    return 1e-2 - 4e-4 * env_steps


def by_hand(case, make, updates, between=lambda policy, update: None):
    """Take PPO's steps as a plain torch program would."""
    policy = case.policy()
    algorithm = pronk.Ppo(case.settings(), policy, case.seed)
    made = make(list(policy.parameters()), lr=1.0, weight_decay=algorithm.settings.weight_decay)
    batch = random_batch(policy, case.shape, 0)
    for update in range(updates):
        between(policy, update)
        policy.zero_grad()
        next(algorithm.losses(batch)).value.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 0.3)
        for optimizer in made if isinstance(made, list) else [made]:
            optimizer.param_groups[0]["lr"] = falling(update)
            optimizer.step()
    return policy


def assert_steps_as(case, make, player, between=lambda policy, update: None, tolerance=1e-3):
    expected = torch.nn.utils.parameters_to_vector(by_hand(case, make, 12, between).parameters())
    for side in (Side(case), Side(case, player)):
        first = side.flat.weights.clone()
        batch = random_batch(side.policy, case.shape, 0)
        for update in range(12):
            between(side.policy, update)
            side.algorithm.env_steps = update
            side.learn(batch)
        assert (side.flat.weights - expected).norm() < tolerance * (expected - first).norm()
    assert side.backend.check() is None and side.backend.played


@pytest.mark.parametrize("name", NAMES)
def test_it_steps_as_torchs_own_does_with_a_schedule_and_weight_decay(name, player):
    rule, make = RULES[name]
    lr = pronk.Schedule(tuple((update, falling(update)) for update in (0, 20)))
    case = Case(
        changes=ONE_STEP | {"optimizer": rule, "weight_decay": 0.1 * (name != "own"), "lr": lr}, hidden=(16, 16)
    )
    assert_steps_as(case, make, player, tolerance=0.03 if name == "muon" else 1e-3)  # Muon works in bfloat16.


def test_a_weight_that_is_frozen_or_thawed_in_mid_run_steps_as_under_torchs_adam(player):
    def between(policy, update):
        policy.actor.hidden[0].requires_grad_(update >= 4)
        policy.critic.hidden[0].requires_grad_(not 3 < update < 8)

    case = Case(changes=ONE_STEP | {"lr": pronk.Schedule(((0, falling(0)), (20, falling(20))))}, hidden=(8,))
    assert_steps_as(case, RULES["adam"][1], player, between)


def test_moments_that_were_saved_without_the_frozen_weights_are_put_in_their_places():
    algorithm = Side(Case(hidden=(2,))).algorithm
    algorithm.policy.actor.hidden[0].bias.requires_grad_(False)
    flat = FlatParameters(algorithm)
    stored = torch.arange(1.0, len(flat.weights) - 1)
    flat.load({"main": {"first": stored, "second": stored, "steps": torch.tensor(9.0)}})
    assert flat.moments["main"]["first"][8:14].tolist() == [9, 10, 0, 0, 11, 12]
    assert flat.moments["main"]["steps"][:3].tolist() == [9, 0, 9]


@pytest.mark.parametrize(
    ("learners", "optimizer"),
    [
        ("single", "{_target_:torch.optim.RMSprop}"),
        pytest.param("ps_async", "{_target_:own_agents:Lion}", marks=full),
        *(pytest.param(name, "muon", marks=full) for name in ("single", "allreduce", "ps_sync", "ps_async")),
    ],
)
def test_it_learns_under_each_scheme_and_its_state_is_resumed(learners, optimizer):
    job = [f"learners={learners}", f"algo.optimizer={optimizer}", "env.id=toys:Bandit-v0", "algo.lr=5e-3"]
    result = quick("algo=ppo", *job, "total_steps=1500", "engine.backend=compiled")
    assert result.eval_return_mean == 4
    before = checkpoint(result.run_dir)["optimizers"]["default"]["main"]["other"]["state"][0]
    pronk.train([f"resume={result.run_dir}", f"total_steps={result.env_steps + 1}"])
    after = checkpoint(result.run_dir)["optimizers"]["default"]["main"]["other"]["state"][0]
    assert before.keys() == after.keys()
    assert all(after[key] > before[key] > 9 for key in before.keys() & {"step", "count"})


@pytest.mark.parametrize(
    ("optimizer", "text"),
    [
        ("lion", "algo.optimizer"),
        ("{_target_:torch.optim.LBFGS}", "cannot take a step.*closure"),
        ("{_target_:torch.optim.Muon}", "Set algo.optimizer=muon"),
        ("{_target_:torch.optim.SGD,lr:0.1}", "would be overruled by algo.lr"),
        ("{_target_:torch.optim.SGD,speed:0.1}", "speed"),
        ("{_target_:torch.nn.Linear}", "must be a subclass of torch.optim.Optimizer"),
    ],
)
def test_an_optimiser_that_could_not_step_is_refused(optimizer, text):
    with pytest.raises(pronk.Refused, match=text):
        quick(f"algo.optimizer={optimizer}")


def test_settings_that_declare_those_keys_for_themselves_keep_them():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Own(pronk.PpoSettings):
        optimizer: str = "by_hand"
        weight_decay: float = 0.5

    side = Side(Case())
    side.algorithm.settings = Own(**vars(side.algorithm.settings) | {"optimizer": "by_hand", "weight_decay": 0.5})
    flat = FlatParameters(side.algorithm)
    assert (flat.rule, flat.settings("main").weight_decay) == ("adam", 0)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_freeze_is_resumed_and_a_weight_with_no_gradient_does_not_decay(backend):
    first = quick("algo=ppo", "algo._target_=own_agents:Freezes", "algo.weight_decay=0.1", f"engine.backend={backend}")
    before = checkpoint(first.run_dir)["policies"]["default"]
    after = checkpoint(pronk.train([f"resume={first.run_dir}", "total_steps=1200"]).run_dir)["policies"]["default"]
    moved = {name.split(".")[0] for name, one in after["weights"].items() if not one.equal(before["weights"][name])}
    assert "critic" in moved and "actor" not in moved and after["modules"]["prior"].tolist() == [1, 1, 1]


def test_an_optimiser_that_replaces_its_weights_data_still_trains_them():
    targets = ("own_agents:Rebinds", "torch.optim.SGD", "torch.optim.AdamW", "torch.optim.Adam")
    runs = [quick("algo=ppo", f"algo.optimizer={{_target_:{one}}}", "total_steps=200") for one in targets]
    ours, sgd, adamw, adam = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    torch.testing.assert_close(ours, sgd)
    torch.testing.assert_close(adamw, adam)  # algo.weight_decay is 0, whatever the class's default
