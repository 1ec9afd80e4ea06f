"""The settings of Hydra's submitit launcher, under `hydra.launcher`."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pronk.config.compose import explain_hydra_key
from pronk.config.schema import Config
from pronk.errors import Refused, suggest
from pronk.processes.cluster.start import address_of
from pronk.store.folder import Folder
from pronk.system import platforms
from pronk.text.redaction import redacted

KEY = "hydra.launcher"
CLUSTERS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}  # submitit's name for each of the plugin's classes


@dataclass(frozen=True)
class Launcher:
    """A choice of submitit's Slurm or local launcher, with its settings."""

    settings: Mapping[str, Any]  # as they were given, with any `${...}`

    @staticmethod
    def of(settings: Any) -> "Launcher | None":
        """Check the settings and return their launcher, or None for Hydra's basic launcher or for none."""
        if not settings:
            return None
        if not isinstance(settings, Mapping):
            raise Refused(f"{KEY} has the launcher's keys. To choose one, write hydra/launcher={settings}.")
        if (kind := _kind(settings)) in CLUSTERS:
            if redacted(settings) != settings:
                raise Refused(
                    f"{KEY} has a secret, which would be left in Slurm's scripts. Export it as an environment variable "
                    "before you launch, and the jobs will have it."
                )
            (launcher := Launcher(settings)).resolved(Path())
            return launcher
        if kind not in ("", "BasicLauncher"):
            raise Refused(explain_hydra_key("hydra/launcher"))
        if keys := settings.keys() - {"_target_"}:
            raise Refused(*(f"{KEY}.{key} has no effect. Add hydra/launcher=submitit_slurm." for key in keys))
        return None

    @property
    def cluster(self) -> str:
        return CLUSTERS[_kind(self.settings)]

    @property
    def is_slurm(self) -> bool:
        return self.cluster == "slurm"

    @property
    def slurm_clusters(self) -> str | None:
        """The clusters that sbatch is told to send jobs to, if not the one that this machine belongs to."""
        given = self.resolved(Path()).get("additional_parameters", {})
        named = [str(value) for key, value in given.items() if key in ("clusters", "cluster") and value]
        return named[0] if named else os.environ.get("SBATCH_CLUSTERS") or None

    def resolved(self, sweep: Path) -> dict[str, Any]:
        from hydra_plugins.hydra_submitit_launcher.config import LocalQueueConf, SlurmQueueConf

        schema = OmegaConf.structured(SlurmQueueConf if self.is_slurm else LocalQueueConf)
        if unknown := [key for key in self.settings if key not in schema]:
            raise Refused(*(f"{KEY}.{key} does not exist.{suggest(key, schema, f'{KEY}.')}" for key in unknown))
        try:
            own = OmegaConf.merge(schema, dict(self.settings))
            hydra = {"launcher": own, "job": {"name": "pronk"}, "sweep": {"dir": str(sweep).replace("${", "\\${")}}
            values: Any = OmegaConf.to_container(OmegaConf.create({"hydra": hydra}).hydra.launcher, resolve=True)
        except OmegaConfBaseException as error:
            raise Refused(f"{KEY}.{error.key or ''}: {str(error).splitlines()[0]}") from error
        for key in ("nodes", "tasks_per_node"):
            if values[key] != 1:
                raise Refused(f"{KEY}.{key} must be 1, or each job would run {values[key]} times in one folder.")
        for key in ("timeout_min", "array_parallelism", "cpus_per_task"):
            if values.get(key) is not None and values[key] < 1:
                raise Refused(f"{KEY}.{key} must be at least 1, not {values[key]}.")
        del values["_target_"]
        return values

    def check(self, config: Config, sweep: Folder | None = None) -> None:
        """Refuse a sweep that this launcher cannot run. `config` is that of any one of its jobs."""
        if platforms.PREEMPTING is None:
            raise Refused("submitit does not run on Windows. Remove hydra/launcher.")
        if not self.is_slurm:
            return
        from pronk.tracking.mlflow import mlflow_store

        problems = [mlflow_store.ONE_MACHINE] * mlflow_store.is_for_one_machine(config.tracking, sweep)
        if missing := [command for command in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(command)]:
            problems.append(
                f"hydra/launcher=submitit_slurm needs Slurm, and there is no {missing[0]} here. Launch from the "
                "cluster's login node, or try the sweep with hydra/launcher=submitit_local."
            )
        if problems:
            raise Refused(*problems)


def runs_here(config: Config, launcher: Launcher | None) -> bool:
    """Return whether this machine's memory and GPUs are those that the job will have."""
    return not (address_of(config.ray) or (launcher and launcher.is_slurm))


def _kind(settings: Mapping[str, Any]) -> str:
    return str(settings.get("_target_", "")).rpartition(".")[2]
