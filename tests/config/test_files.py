from pathlib import Path

import pytest
from omegaconf import OmegaConf

from helpers import configure
from pronk import Refused
from pronk.config.files import read_plain_yaml

PRESET = """\
# @package _global_
# Réglages: ±10 %
defaults:
  - override /algo: ppo
total_steps: 5e4
algo:
  lr: 3e-4
tracking:
  experiment: été
"""
BOMB = "a: &a [1,1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 10)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
REFERENCES = "a: x\n" + "".join(
    f"{new}: '{('${' + old + '}') * 10}'\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def load(data):
    Path("experiments").mkdir(exist_ok=True)
    Path("experiments/mine.yaml").write_bytes(data)
    return configure("+experiment=mine")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_means_the_same_however_it_was_saved(encoding, newline):
    expected = configure("algo=ppo", "total_steps=50000", "algo.lr=0.0003", "tracking.experiment=été")
    assert load(PRESET.replace("\n", newline).encode(encoding)) == expected


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "été"), ("shift_jis", "実験"), ("utf-16-le", "a")])
def test_an_encoding_that_would_have_to_be_guessed_is_refused_with_its_cause(encoding, name):
    with pytest.raises(Refused, match=r"mine.yaml is not UTF-8 text: .* Save it with the encoding UTF-8"):
        load(f"tracking:\n  experiment: {name}\n".encode(encoding))


def test_presets_that_list_each_other_are_both_named():
    Path("experiments").mkdir()
    Path("experiments/other.yaml").write_text("defaults: [mine]\nseed: 2")
    with pytest.raises(Refused, match=r"mine.yaml lists itself in its defaults, by way of \S+other.yaml\."):
        load(b"defaults: [other]\nseed: 1")


@pytest.mark.parametrize(
    "text",
    ["a: [1, 2.5, null, true, x]", "a: 1e3", "a: '1e3'", "a: 2020-01-02", "a: {1: .inf}", "a: &x [1]\nb: *x", ""],
)
def test_a_stored_config_is_read_as_omegaconf_reads_it(text):
    Path("config.yaml").write_text(text)
    assert repr(read_plain_yaml(Path("config.yaml"))) == repr(OmegaConf.to_container(OmegaConf.create(text)))


def test_a_preset_needs_no_package_line():
    assert load(b"seed: 4\n").seed == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# " + "x" * 300_000, "limit of 256 KiB"),
        ("a: " + "[" * 50 + "]" * 50, "limit of 20 levels"),
        (BOMB, "limit of 20,000 values"),
        ("a: &a [*a]", "limit of 20,000 values"),
        (REFERENCES, "limit of 20,000 values"),
        ("- 1\n- 2", "must hold keys and values"),
        ("# nothing", "is empty"),
        ("algo: ppo", "override /algo: NAME"),
        ("algo:\n\tlr: 1", "line 2"),
        ("seed: 1\nseed: 2", "duplicate key seed"),
        ("defaults:\n  - override /algo: nope", "nope"),
        ("defaults:\n  - mine\nseed: 1", "mine.yaml lists itself in its defaults"),
        ("defaults:\n  - /experiment: mine\nseed: 1", "mine.yaml lists itself in its defaults"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused(text, message):
    with pytest.raises(Refused, match=message):
        load(text.encode())
