"""A run's state in Orbax checkpoints. Their trees have the names that the first release's Tunix trainer gave them."""

from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from ...specs import storage
from ...specs.work.jobs import CHECKPOINTS_FOLDER, TuneJob
from ..model.mesh import read
from .failures import DamagedCheckpointError, is_damage
from .step import State

History = dict[str, list[float | None]]

_CHECKPOINTS_KEPT = 2
_STORED_AS = {"self_attn": ("attn", "w_lora_"), "mlp": ("mlp", "kernel_lora_")}


class Checkpoints:
    def __init__(self, job: TuneJob) -> None:
        # A temporary folder is what a host was writing when it was taken away.
        options = ocp.CheckpointManagerOptions(max_to_keep=_CHECKPOINTS_KEPT, cleanup_tmp_directories=True)
        folder = str(storage.locate(job.output) / CHECKPOINTS_FOLDER)
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, step: int, state: State, history: History) -> None:
        """Start to write a checkpoint. Once this returns, the state's arrays may be reused."""
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in _stored(state).items()}
        self._manager.save(step, args=ocp.args.Composite(**items), custom_metadata=history, force=True)

    def restore(self, like: State) -> tuple[int, State, History]:
        """Return the newest checkpoint's step, state and history, or step 0 and the given state if there is none."""
        if not (step := self._manager.latest_step()):
            return 0, like, {}
        wanted = _stored(like)
        arguments = {
            name: ocp.args.PyTreeRestore(tree, restore_args=ocp.checkpoint_utils.construct_restore_args(tree))
            for name, tree in wanted.items()
        }
        try:
            history: Any = self._manager.metadata(step).custom_metadata or {}
            found = dict(self._manager.restore(step, args=ocp.args.Composite(**arguments)))
        except Exception as error:
            if is_damage(error):
                raise DamagedCheckpointError from error
            raise
        # Orbax goes on without a word if the history is lost.
        if {len(history.get("losses", ())), int(read(found["optimizer_state"]["step"]["value"]))} != {step}:
            raise DamagedCheckpointError
        restored = dict(zip(map(id, jax.tree.leaves(wanted)), jax.tree.leaves(found), strict=True))
        return step, jax.tree.map(lambda it: restored[id(it)], like), history

    def close(self) -> None:
        """Wait until the last checkpoint is written."""
        self._manager.close()


def _stored(state: State) -> dict[str, Any]:
    """Return the state's arrays in the two trees of a checkpoint."""
    _, (adam, _, schedule) = state.optimizer
    moments = {"count": adam.count, "mu": _stored_adapter(adam.mu), "nu": _stored_adapter(adam.nu)}
    optimizer = {
        "opt_state": {"1": {"0": moments, "2": {"count": schedule.count}}},
        "step": adam.count.astype(np.uint32),
    }
    trees = {"model_params": _stored_adapter(state.updates), "optimizer_state": optimizer}
    return jax.tree.map(lambda it: {"value": it}, trees)


def _stored_adapter(updates: Any) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for module, (down, up) in updates.items():
        owner, projection = module.split(".")
        part, prefix = _STORED_AS[owner]
        layer.setdefault(part, {})[projection] = {f"{prefix}a": down, f"{prefix}b": up}
    return {"network": {"layers": {"0": {"layer": layer}}}}
