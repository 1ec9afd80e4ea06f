"""What an env's spaces are like, as far as the algorithms' defaults depend on it."""

from pronk.config.schema import Config


def find_traits(config: Config) -> set[str]:
    """The entries of `defaults_for`, in `conf/algo/`, that apply to the job."""
    from pronk.policy.images import with_images
    from pronk.runs.job import probe_env

    spaces = [with_images(one, config.model) for one in probe_env(config).spaces.values()]
    kinds = {part.kind for one in spaces for part in one.inputs if config.model.encoder != "mlp"}
    traits = {
        "continuous_actions": not all(one.actions.discrete for one in spaces),
        "images": bool(kinds & {"grid", "pixels"}),
        "pixels": "pixels" in kinds,
    }
    return {trait for trait, holds in traits.items() if holds}
