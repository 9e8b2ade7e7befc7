"""Each way to attend against dense attention, gradients included. Pallas interprets the fused kernels."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from jax.sharding import AbstractMesh

from sliceyard.specs.work.architecture import parse_architecture
from sliceyard.workloads.model import attention, weights
from sliceyard.workloads.model.attention import Attention, Flash, Splash, attention_on
from sliceyard.workloads.model.mesh import AXES
from sliceyard.workloads.train.worker import tune
from support import trl_peer
from support.abstract_step import QWEN3_4B, step_and_arguments
from support.attention import TINY, ours_and_dense
from support.commands import ROOT
from support.models import CONFIGS, write_model
from support.training import Listener, make_job, make_sft_job


def case(kind, has_parts=True, window=None, cap=None, width=128):
    name = f"{kind.__name__}-{has_parts=}-{window=}-{cap=}-{width=}"
    return pytest.param(kind, has_parts, window, cap, width, id=name)


@pytest.mark.parametrize(
    ("kind", "has_parts", "window", "cap", "width"),
    [
        case(Attention, window=100, cap=2.0),
        case(Splash),
        case(Splash, width=64),
        case(Splash, window=100),
        case(Splash, cap=2.0),
        case(Splash, has_parts=False, window=100),
        case(Flash, width=64),
        case(Flash, has_parts=False, width=16),
        case(Flash, window=100, cap=2.0, width=24),
        case(Flash, has_parts=False, window=100, width=256),
    ],
)
def test_it_gives_the_values_and_gradients_of_dense_attention(monkeypatch, kind, has_parts, window, cap, width):
    monkeypatch.setattr(attention, "_QUERIES_AT_ONCE", 400)  # The blocks do not divide the row.
    for own, wanted in ours_and_dense(kind, has_parts, window, cap, width):
        np.testing.assert_allclose(own, wanted, atol=3e-4)


@pytest.mark.parametrize(
    ("device", "kind"),
    [
        ({"platform": "tpu"}, Splash),
        ({"platform": "gpu", "compute_capability": "8.9"}, Flash),
        ({"platform": "gpu", "compute_capability": "10.3"}, Flash),
        ({"platform": "gpu", "compute_capability": "7.5"}, Attention),
        ({"platform": "cpu"}, Attention),
    ],
)
def test_an_accelerator_gets_its_fused_kernel_by_default(device, kind):
    assert attention_on(SimpleNamespace(**device), TINY) == kind(TINY, is_interpreted=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "most_kib"), [("8.0", 163), ("8.9", 99), ("9.0", 227), ("10.0", 227), ("10.3", 227), ("12.0", 99)]
)
def test_triton_compiles_the_kernels_within_each_gpus_shared_memory(capability, most_kib):
    if not (plugin := ROOT / ".venv/cuda-plugin").is_dir():
        pytest.skip("JAX's CUDA plugin is missing; `make test-slow` installs it on Linux")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(plugin), *sys.path])}
    sizes = json.loads(subprocess.check_output([sys.executable, "-m", "support.triton_compiler", capability], env=env))
    assert len(sizes) == 9 and 0 < max(sizes) <= 1024 * most_kib


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "family", "name"),
    [
        *((Splash, family, "dpo") for family in ("llama", "qwen2", "mistral", "gemma2", "gemma3")),
        *((Splash, "qwen3", name) for name in (*trl_peer.RECIPES, "sft")),
        *((Flash, family, "dpo") for family in ("qwen3", "gemma2", "gemma3")),
        (Flash, "mistral", "sft"),
    ],
)
def test_training_with_a_fused_kernel_gives_the_losses_of_plain_attention(tmp_path, monkeypatch, kind, family, name):
    model, make = write_model(tmp_path / "model", family), make_sft_job if name == "sft" else make_job
    plain, fused = (make(model, tmp_path / it, max_steps=3, **trl_peer.RECIPES.get(name, {})) for it in "ab")
    wanted = tune(plain, Listener())["losses"]
    monkeypatch.setattr(weights, "attention_on", lambda _, architecture: kind(architecture, is_interpreted=True))
    assert tune(fused, Listener())["losses"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "kind", "platform", "sides"),
    [
        ("qwen3", Splash, "tpu", (2, 8, 1, 1)),
        ("llama", Splash, "tpu", (1, 1, 2, 4)),
        ("qwen2", Splash, "tpu", (1, 1, 8, 1)),
        ("gemma2", Splash, "tpu", (1, 4, 1, 2)),
        ("llama", Flash, "cuda", (1, 8, 1, 1)),
        ("gemma3", Flash, "cuda", (1, 8, 1, 1)),
    ],
)
@pytest.mark.parametrize("keeps", [False, True])
def test_the_exported_step_has_no_width_by_width_array_and_no_float32_product(family, kind, platform, sides, keeps):
    width, sizes = (
        6656,
        {"num_hidden_layers": 4, "head_dim": 128, "sliding_window": 4096, "max_position_embeddings": 4096},
    )
    model = parse_architecture(QWEN3_4B | CONFIGS[family] | sizes)
    step, arguments = step_and_arguments(kind(model), AbstractMesh(sides, AXES), width, 3072, keeps_products=keeps)
    text = step.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    assert {"tpu": "@tpu_custom_call", "cuda": "triton"}[platform] in text
    shapes = [it.split("x") for it in set(re.findall(r"tensor<([\dx]+)x\w+>", text))]
    assert [
        it for it in shapes if it.count(str(width)) > 1 or {"3072", str(model.vocabulary // sides[3])} <= {*it}
    ] == []
    # Splash's backward pass takes one float32 dot product for each head and token, which is no product of matrices.
    products = re.findall(
        r"dot_general(?!.*batching_dims = \[0, 1\]).*: \(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\)", text
    )
    assert len(products) > 40 and set(products) == {("bf16", "bf16")}


def test_with_its_products_kept_the_backward_pass_repeats_none():
    model, mesh = parse_architecture(QWEN3_4B | {"num_hidden_layers": 2}), AbstractMesh((1, 8, 1, 1), AXES)

    def products_with_the_mlp(keeps_products):
        step, arguments = step_and_arguments(Splash(model), mesh, 1536, 768, keeps_products=keeps_products)
        text = step.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
        return len(re.findall(r"dot_general.*tensor<(?:9728x2560|2560x9728)xbf16>", text))

    assert (products_with_the_mlp(True), products_with_the_mlp(False)) == (6, 8)
