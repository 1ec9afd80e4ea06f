"""Each construct that compiles gives Python's value, of Python's type. The cases are in `constructs.txt`."""

import importlib
import textwrap
from pathlib import Path

import pytest

from both_ways import both_ways, refusal

HEAD, *GROUPS = Path(__file__).with_name("constructs.txt").read_text().split("\n## ")
CASES = {name: body for name, _, body in (group.partition("\n") for group in GROUPS)}
REFUSED = [line.split("  # ") for line in CASES.pop("refused").strip().splitlines()]


def env_of(name, body, monkeypatch):
    """In a case, `keep(...)` stores its values in an attribute of their own."""
    lines = [line.replace("keep(", f"self.kept_{at} = (", 1) for at, line in enumerate(body.splitlines())]
    Path(f"{name}.py").write_text(HEAD + "\n" + textwrap.indent("\n".join([*lines, "return 0.0"]), " " * 8))
    monkeypatch.syspath_prepend(Path.cwd())
    return importlib.import_module(name).Case


@pytest.mark.parametrize("name", [pytest.param(one, marks=[pytest.mark.full] * one.endswith("_full")) for one in CASES])
def test_it_gives_what_python_gives(name, monkeypatch):
    with both_ways(env_of(f"case_{name}", CASES[name], monkeypatch), tolerance=1e-6) as pair:
        for _ in range(8):
            pair.play(1)
            pair.assert_same_attributes()
        assert pair.compiled.fallback is None and pair.compiled.traps == 0


@pytest.mark.parametrize(("code", "words"), REFUSED)
def test_what_could_give_another_answer_is_refused(code, words, monkeypatch):
    assert words in refusal(env_of(f"refused_{REFUSED.index([code, words])}", code, monkeypatch))


@pytest.mark.parametrize(
    "call",
    [
        "bisect.bisect([1, 3, 5], k % 2 + 3, 1)",
        "np.unique(u % 3, True)",
        "self.frame.a[k % 2 :].std(0)",
        "np.linspace(0, x, 4, True, True)",
        "np.var(m, 0, np.float32)",
    ],
)
def test_a_positional_argument_is_not_taken_for_another(call, monkeypatch):
    case = env_of(f"positional_{call.split('(')[0].split('.')[-1]}", f"keep({call},)", monkeypatch)
    if not refusal(case):
        with both_ways(case, tolerance=1e-6) as pair:
            pair.play(2)
            pair.assert_same_attributes()
