"""The first release's training step, on shapes alone. step.py runs this with that release's code on the path."""

import json
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from tunix.models.qwen3 import model as qwen3
from xla_figures import figures_of

from sliceyard.specs.architecture import parse_architecture
from sliceyard.workloads.model import mesh as meshes
from sliceyard.workloads.model import network as networks
from sliceyard.workloads.model.tensors import Lora
from sliceyard.workloads.train import batches, scorer, trainer


def measure(config: dict, width: int, targets: int, batch_size: int, rank: int) -> dict[str, float]:
    model = parse_architecture(config)
    mesh = meshes.make_mesh(model, jax.devices())

    def array(shape: tuple[int, ...], dtype: type, axes: tuple = ()) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))

    # Tunix lays activations out on TPUs alone.
    qwen3.shard = lambda x, axes: jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P(*axes)))
    with mesh:
        network = networks.outline(model, Lora(rank, 2 * rank), jnp.bfloat16)
        for path, it in nnx.iter_graph(network):
            if type(it) in (nnx.Param, nnx.LoRAParam):
                layers, is_base = (model.layers,) * (path[0] == "layers"), type(it) is nnx.Param
                axes = (None,) * len(layers) + it.out_sharding if is_base else ()
                it.set_value(array(layers + it.shape, jnp.bfloat16 if is_base else jnp.float32, axes))
                it.set_metadata(out_sharding=axes)
        policy = scorer.PairScorer(network, batch_size)
        adam = optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.linear_schedule(2e-5, 0, 100)))
        optimizer = nnx.eval_shape(lambda it: nnx.Optimizer(it, adam, wrt=nnx.LoRAParam), policy)
        grid = (rows := meshes.axis_size(mesh, meshes.BATCH)), batch_size // rows
        batch = batches.Batch(*(array((*grid, it), jnp.int32, (meshes.BATCH,)) for it in [width] * 4 + [targets] * 3))
        owner = SimpleNamespace(dpo_config=SimpleNamespace(beta=0.1), _mesh=mesh)
        step = nnx.jit(lambda *given: trainer.Trainer._train_step(owner, *given), donate_argnums=1)
        compiled = step.lower(policy, optimizer, (batch, array((batch_size, 2), jnp.float32))).compile()
    return figures_of(compiled, grid[1], 2 * model.parameters / jax.device_count())


if __name__ == "__main__":
    print(json.dumps([measure(*case) for case in json.loads(sys.argv[1])]))
