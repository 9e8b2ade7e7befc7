"""The `ray.serve.llm` settings that serve a model with vLLM on a TPU slice."""

from typing import Any

from ...specs.architecture import Architecture
from ...specs.errors import InputError
from ...specs.jobs import ServeJob
from ...specs.tpu import RAY_ACCELERATOR
from ...specs.workloads import source_kind

# The values that vLLM takes for max_lora_rank.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def llm_config(job: ServeJob, architecture: Architecture) -> dict[str, Any]:
    shape = job.pool.shape
    if architecture.heads % shape.chips:
        raise InputError.at(
            "sliceyard:workloads.serve.pool",
            f"vLLM splits {job.model.name}'s {architecture.heads} heads over all {shape.chips} chips of a "
            "slice, and they do not divide; serve from a pool of smaller slices",
        )
    engine: dict[str, Any] = {
        "tensor_parallel_size": shape.chips,
        "max_model_len": min(job.settings.max_model_tokens, architecture.max_positions),
        "distributed_executor_backend": "ray",
    }
    if source_kind(job.model.source) == "hub":
        engine |= {"revision": job.model.revision, "tokenizer_revision": job.model.revision}
    config: dict[str, Any] = {
        "model_loading_config": {"model_id": job.model.name, "model_source": job.model.source},
        "accelerator_type": RAY_ACCELERATOR,
        "accelerator_config": {"kind": "tpu", "topology": shape.topology},
        # Stated, because Ray takes every 2x4 for a single host.
        "placement_group_config": {"bundles": [{"TPU": shape.machine.chips}] * shape.hosts},
        "engine_kwargs": engine,
    }
    if job.adapter:
        # The adapter is applied as it is. Merged into bfloat16 weights, most of it would be rounded away.
        rank = next(rank for rank in _LORA_RANKS if rank >= job.adapter.rank)
        engine |= {"enable_lora": True, "max_loras": 1, "max_lora_rank": rank, "async_scheduling": False}
        config["lora_config"] = {
            "dynamic_lora_loading_path": job.adapter.folder.rpartition("/")[0],
            "max_num_adapters_per_replica": 1,
        }
        # vLLM's JAX models take no adapter: on TPUs only its PyTorch models have a LoRA manager.
        config["runtime_env"] = {"env_vars": {"MODEL_IMPL_TYPE": "vllm"}}
    return config
