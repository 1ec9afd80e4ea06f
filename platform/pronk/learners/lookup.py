"""The compiled back end for each `Algorithm.kernel`."""

from typing import Any

from pronk.learners.compiled import CompiledBackend
from pronk.learners.compiled_off_policy import CompiledDqn, CompiledSac

BY_KERNEL: dict[str, Any] = {"actor_critic": CompiledBackend, "dqn": CompiledDqn, "sac": CompiledSac}
