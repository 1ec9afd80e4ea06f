"""A compiled env gives Python's answer, or stays in Python."""

import linecache
import re
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tricky
from both_ways import assert_compiles, both_ways, random_actions, recipe_for, refusal
from pronk.collection.global_random import GlobalRandom
from pronk.envs.compiled.registry import REPLACEMENTS, primitive
from pronk.errors import EnvFault


@pytest.mark.parametrize("env", [tricky.RarelyAFloat, tricky.Wraps, tricky.TwoNames])
def test_numbers_and_names_behave_as_in_python(env):
    assert_compiles(env, steps=300)


def test_state_that_grows_survives_the_collector():
    assert_compiles(tricky.Remembers, steps=700)


def test_an_int_that_outgrows_64_bits_goes_on_in_python():
    with both_ways(tricky.Outgrows, copies=3, info=("level",)) as pair:
        pair.play(30)
        assert pair.compiled.fallback is None
        pair.play(50)
        assert "a whole number of more than 64 bits" in pair.compiled.fallback
        pair.assert_same_attributes()


def test_a_rare_step_is_taken_in_python_and_the_rest_stay_compiled():
    assert_compiles(tricky.OutgrowsInPassing, steps=340, traps=3, copies=3, info=("level",))


def test_a_function_that_tries_again_is_compiled_and_python_takes_the_longest_runs_of_tries():
    assert 0 < assert_compiles(tricky.DrawsAgain, steps=300, traps=None).compiled.traps < 20


def test_a_handler_runs_in_python_and_may_give_an_attribute_another_type():
    pair = assert_compiles(tricky.Catches, steps=120, traps=None, kwargs={"level": 50})
    assert pair.compiled.traps == 4 and pair.compiled.copies[0].caught == "an error"


def test_an_env_that_traps_at_most_steps_is_left_to_python():
    with both_ways(tricky.Catches, kwargs={"level": 2}) as pair:
        pair.play(100)
        assert "tricky.py" in pair.compiled.fallback and "too many steps" in pair.compiled.fallback


def test_a_warning_is_given():
    with recipe_for(tricky.Warns).as_compiled().open(1) as envs, pytest.warns(UserWarning, match="the fifth step"):
        envs.reset(0)
        for _ in range(5):
            envs.step({"default": np.zeros(1, int)})


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (tricky.ChangesAGlobal, "changes CALLS, which is a global"),
        (tricky.ChangesAGlobalList, "changes a global"),
        (tricky.ChangesAGlobalByAnotherName, "changes a global"),
        (tricky.ChangesItsClass, "changes total, which belongs to a class"),
        (tricky.ChangesAClassArray, "a class attribute"),
        (tricky.Prints, "calls print"),
        (tricky.Writes, "makes a Path"),
        (tricky.Recurses, "calls itself"),
    ],
)
def test_what_reaches_outside_is_refused_at_its_line_even_if_it_is_rare(env, words):
    where, _, why = refusal(env).partition(" ")
    file, _, line = where.rpartition(":")
    assert words in why and linecache.getline(file, int(line)).endswith("# refused\n")


def test_what_a_setting_switches_off_need_not_compile(capsys):
    with both_ways(tricky.PrintsIfAsked) as pair:
        pair.play(5)
        assert pair.compiled.fallback is None
        pair.each(lambda envs, _: envs.set_attributes({"level": 2}))
        pair.play(3)
        assert "calls print" in pair.compiled.fallback and capsys.readouterr().out.count("a step") == 2 * 2 * 3


def test_copies_that_share_an_object_stay_in_python(monkeypatch):
    monkeypatch.setattr(tricky, "VISITS", [])
    with recipe_for(tricky.SharesWithOtherCopies).as_compiled().open(2) as envs:
        envs.reset(0)
        assert envs.step({"default": np.zeros(2, int)})["default"].rewards.tolist() == [1, 2]
        assert "share an object" in envs.fallback


@pytest.mark.parametrize(
    ("level", "error"),
    list(enumerate([RuntimeError, AssertionError, ZeroDivisionError, IndexError, IndexError, KeyError])),
)
def test_an_error_comes_at_its_step_with_the_users_own_traceback(level, error):
    with recipe_for(tricky.Fails, kwargs={"level": level}).as_compiled().open(2) as envs:
        envs.reset(0)
        with pytest.raises(error) as raised:
            for _ in range(400):
                envs.step({"default": np.zeros(2, int)})
        assert envs.copies[0].count == 300 and envs.traps == 1
    assert traceback.extract_tb(raised.tb)[-1].line.endswith(f"# {level}")


def test_values_and_tables_are_data_so_that_their_code_is_the_same():
    pairs = [assert_compiles(tricky.Tabled, steps=30, kwargs={"level": level}) for level in (1, 3)]
    assert pairs[0].recipe.programs[0].body == pairs[1].recipe.programs[0].body


@pytest.mark.parametrize(("env", "name"), [(tricky.Counter, "level"), (tricky.HasASetter, "hardness")])
def test_a_curriculum_is_seen_through_wrappers(env, name):
    with both_ways(lambda: gym.wrappers.TimeLimit(env(), 7)) as pair:
        for value in (2.0, 3.0, 3.5, 4.0):
            pair.each(lambda envs, _: envs.set_attributes({name: value}))  # noqa: B023
            pair.play(12)
            assert pair.compiled.copies[0].unwrapped.level == value * (1 + (name == "hardness"))
        assert pair.compiled.fallback is None and len(pair.recipe.programs) <= 2
        pair.assert_same_attributes()


def test_a_global_that_something_else_changes_is_seen_by_the_next_rollout(monkeypatch):
    with both_ways(tricky.ReadsGlobals) as pair:
        for change in (
            lambda: monkeypatch.setattr(tricky, "PAY", 5.0),
            lambda: monkeypatch.setitem(tricky.SETTINGS, "pay", 7.0),
        ):
            pair.play(20)
            change()
            pair.each(lambda envs, _: envs.set_attributes({}))
        pair.play(5)
        assert pair.compiled.fallback is None and pair.last.rewards.tolist() == [12, 12]


def test_the_global_streams_repeat_from_the_seed():
    def rewards(seed):
        with GlobalRandom(seed).swapped_in(), recipe_for(tricky.DrawsGlobally).as_compiled().open(4) as envs:
            envs.reset(0)
            paid = [envs.step({"default": np.zeros(4, int)})["default"].rewards.copy() for _ in range(550)]
            assert envs.fallback is None and envs.uses_global_random
            return np.array(paid)

    first = rewards(0)
    assert (first == rewards(0)).all() and (first != rewards(1)).any()
    assert first[first != 0].mean() == pytest.approx(0.5 + 1 + 8 / 3, abs=0.15)
    assert len(np.unique(first)) > 1900


def test_a_generator_that_all_copies_share_gives_each_number_once(monkeypatch):
    monkeypatch.setattr(tricky, "STREAM", np.random.default_rng(3))
    with recipe_for(tricky.DrawsFromAModule).as_compiled().open(3) as envs:
        envs.reset(0)
        paid = [envs.step({"default": np.zeros(3, int)})["default"].rewards.copy() for _ in range(10)]
    np.testing.assert_array_equal(np.ravel(paid), np.random.default_rng(3).random(30).astype(np.float32))


def test_a_function_with_no_compiled_form_is_called_in_python_unless_that_is_most_of_the_work():
    assert_compiles(tricky.CallsOut, steps=30)
    with both_ways(tricky.CallsOut, kwargs={"level": 5}) as pair:
        pair.play(30)
        pair.each(lambda envs, _: envs.set_attributes({}))
        pair.play(5)
        assert "calls cov, which runs in Python" in pair.compiled.fallback


def test_close_finds_the_attributes_as_they_are():
    with recipe_for(tricky.TellsOnClosing).as_compiled().open(1) as envs:
        envs.reset(0)
        for _ in range(110):
            envs.step({"default": np.zeros(1, int)})
    assert Path("count.txt").read_text() == "100"


def test_a_file_that_has_changed_since_it_was_imported_is_not_trusted(launch_folder, monkeypatch):
    text = "import tricky\nclass Edited(tricky.Counter):\n    def pay(self, action):\n        return {}\n"
    Path("edited.py").write_text(text.format("1.0"))
    monkeypatch.syspath_prepend(launch_folder)
    env = __import__("edited").Edited
    Path("edited.py").write_text(text.format("2.00"))
    assert "has changed since it was imported" in refusal(env)


def late_mistake(value):
    return value + (value > 150)


class Misled(tricky.Counter):
    def pay(self, action):
        self.hidden = abs(self.count)
        return 0.0


@pytest.mark.parametrize("asked", ["auto", True])
def test_the_checks_against_python_go_on_and_catch_a_fault_of_the_compilers(asked, monkeypatch):
    monkeypatch.setitem(REPLACEMENTS, abs, late_mistake)
    with recipe_for(Misled, compile=asked).as_compiled().open(2) as envs:
        step = envs.reset(0)["default"]
        rng = np.random.default_rng(0)
        try:
            for _ in range(10**6):
                step = envs.step(random_actions(envs, step, rng))["default"]
                if why := envs.fallback:
                    break
        except EnvFault as fault:
            why = str(fault)
        assert "differed from Python's: env.hidden was" in why and why.startswith("env.compile=true") == (asked is True)


def test_a_fault_in_the_compiler_leaves_the_env_in_python(monkeypatch):
    monkeypatch.setitem(REPLACEMENTS, abs, primitive(lambda t, value: 1 / 0))
    with both_ways(Misled) as pair:
        pair.play(12)
        assert re.search(r"another_answer.py:\d+ cannot be compiled, through a fault in pronk", pair.compiled.fallback)
