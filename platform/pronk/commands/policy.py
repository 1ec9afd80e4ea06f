"""`pronk eval`, `pronk export` and `pronk record`: use a trained policy."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from pronk.commands.arguments import Parser, found, positive, store_parser, whole
from pronk.config.overrides import parse_override
from pronk.errors import Refused
from pronk.tracking.display import info_figures, number, short

if TYPE_CHECKING:
    from pronk.collection.evaluation import Evaluation
    from pronk.config.schema import Config


def _policy_arguments(parser: Parser) -> None:
    parser.add_argument("run", help="a run's folder, or an MLflow run id")
    parser.add_argument("--checkpoint", choices=("last", "best"), default="last")


def evaluate(arguments: list[str]) -> int:
    """Play a trained policy, and print its return. It may be played against controllers, and on fixed scenarios."""
    parser = store_parser("eval", evaluate.__doc__)
    _policy_arguments(parser)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as env.kwargs.level=3 eval.greedy=false"
    )
    parser.add_argument("--episodes", type=positive, help="default: the run's eval.episodes, or 1 of each scenario")
    parser.add_argument("--seed", type=whole, help="default: the run's seed")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also record one episode, as .mp4 or .gif")
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="MODULE:CONTROLLER",
        help="a controller or another run to play on the same episodes. Repeat it for several",
    )
    parser.add_argument("--scenarios", type=Path, metavar="FILE", help="CSV or YAML: reset's options, and env kwargs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write episodes.csv and report.html there")
    options = parser.parse_intermixed_args(arguments)
    seed = [] if options.seed is None else [f"seed={options.seed}"]
    overrides = [parse_override(one) for one in (*options.overrides, *seed)]
    from pronk.analysis.baselines.playing import evaluate_paired, is_paired
    from pronk.runs.playing.playback import Playback
    from pronk.runs.playing.video import check_video

    if is_paired(overrides, options.against, options.scenarios, options.out):
        if options.video:
            parser.error("--video records the policy alone, so it needs a command of its own")
        with found(options.run, options.uri) as folder:
            given = options.against, options.scenarios, options.episodes, options.out
            print(evaluate_paired(folder, options.checkpoint, overrides, *given))
        if options.out:
            print(f"Report  {short(options.out / 'report.html')}")
        return 0
    if options.video:
        check_video(options.video)
    with found(options.run, options.uri) as folder:
        playback = Playback(folder, options.checkpoint, overrides)
    played = playback.evaluate(options.episodes)
    print(*_describe(played), sep="\n")
    for name, variant in played.variants.items():
        print(f"{name}:", *_describe(variant), sep="\n  ")
    if options.video:  # This comes last, so that a command that fails leaves an older file of that name alone.
        print(f"Wrote {playback.record(options.video)} frames to {options.video}")
    return 0


def _describe(played: "Evaluation") -> Iterator[str]:
    for name, returns in played.policy_returns.items():
        whose = f"{name}: " if len(played.policy_returns) > 1 else ""
        spread = f"min {number(min(returns))}, max {number(max(returns))}"
        yield f"{whose}return {number(played.policy_mean(name))} ({spread})"
    capped = f", {played.capped} cut short at eval.max_steps" * bool(played.capped)
    yield f"over {len(played.lengths)} episodes of mean length {number(played.length_mean)}{capped}"
    if played.info:
        yield info_figures(played.info)


def export(arguments: list[str]) -> int:
    """Write a trained policy as an ONNX model, from raw observations to legal actions."""
    parser = store_parser("export", export.__doc__)
    _policy_arguments(parser)
    parser.add_argument("--onnx", type=Path, metavar="FILE", required=True)
    parser.add_argument("--policy", help="which policy, if the run has several")
    options = parser.parse_args(arguments)
    if options.onnx.is_file() and options.onnx.suffix.lower() != ".onnx":
        raise Refused(f"--onnx {options.onnx} exists, and is not an .onnx file to replace. Name another.")
    from pronk.agents.export import export_onnx
    from pronk.agents.loading import load_policy

    with found(options.run, options.uri) as folder:
        policy = load_policy(folder.path, options.checkpoint, options.policy)
    inputs, outputs = export_onnx(policy, options.onnx)
    print(f"Wrote {options.onnx}: {', '.join(inputs)} -> {', '.join(outputs)}")
    return 0


def record(arguments: list[str]) -> int:
    """Write the episodes of a trained policy, or of a controller named as MODULE:NAME, as a Minari dataset."""
    parser = store_parser("record", record.__doc__)
    _policy_arguments(parser)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1, or env.id for a controller")
    parser.add_argument("--episodes", type=whole, required=True, help="that the policy plays")
    parser.add_argument("--random", type=whole, default=0, metavar="N", help="further episodes of random actions")
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder")
    options = parser.parse_intermixed_args(arguments)
    if not options.episodes + options.random:
        parser.error("there are no episodes to record")
    overrides = [parse_override(one) for one in options.overrides]
    from pronk.collection.datasets.minari_reader import require_minari
    from pronk.collection.datasets.minari_writer import check_destination
    from pronk.runs.playing.playback import Playback
    from pronk.runs.playing.recording import record_controller

    require_minari("pronk record")
    check_destination(options.out)
    counts = options.episodes, options.random
    if is_controller := ":" in options.run and not Path(options.run).exists():
        returns = record_controller(options.run, _env_config(options.overrides), options.out, *counts)
    else:
        with found(options.run, options.uri) as folder:
            playback = Playback(folder, options.checkpoint, overrides)
        returns = playback.write_dataset(options.out, *counts)
    print(f"Wrote {options.out}")
    for whose, each in zip(
        (f"of the {'controller' if is_controller else 'policy'}", "of random actions"), returns, strict=True
    ):
        if each:
            print(f"  {len(each):,} episodes {whose}, with a mean return of {number(fmean(each))}")
    return 0


def _env_config(overrides: list[str]) -> "Config":
    from pronk.commands import launch
    from pronk.config.schema import Config

    keys = [one.lstrip("+").partition("=")[0] for one in overrides]
    if not {"env", "env.id", "experiment"} & set(keys):
        raise Refused("A controller needs an env to play. Add env.id=ID.")
    for key in (
        key for key in keys if key.split(".")[0] not in ("env", "seed", "experiment") and key != "eval.max_steps"
    ):
        raise Refused(f"{key} has no effect on a controller, which takes seed, eval.max_steps and the keys of env.")
    config = launch.interpret(overrides, False, [])
    if not isinstance(config, Config):
        raise Refused("pronk record plays one env, so it takes no sweep.")
    return config
