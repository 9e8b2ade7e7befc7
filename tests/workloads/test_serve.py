import socket
import threading

import openai
import pytest
import uvicorn

from sliceyard.specs.architecture import read_architecture
from sliceyard.specs.errors import InputError
from sliceyard.specs.jobs import Adapter, Model, ServeJob
from sliceyard.specs.tpu import TpuV6eSliceArgs
from sliceyard.specs.workloads import ServeArgs
from sliceyard.workloads.serve.api import build_api
from sliceyard.workloads.serve.engine import Engine
from sliceyard.workloads.serve.vllm import llm_config, serving_args
from support import networks
from support.models import PROBE

HELLO = [{"role": "user", "content": "Say 3"}]


@pytest.fixture(scope="module")
def engine(trained):
    return Engine(trained[0].model, trained[1]["adapter"], 128)


@pytest.fixture(scope="module")
def client(engine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(build_api(engine), log_level="error"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key="none")
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("length", [1, 32, 45])
@pytest.mark.parametrize("name", ["tiny", "tiny:tuned"])
def test_the_cache_gives_the_tokens_of_a_full_pass(engine, tiny_model, trained, name, length):
    made = list(engine.generate(name, PROBE[:length], 12, 0, None))
    plain = networks.load(tiny_model, trained[1]["adapter"] if name.endswith(":tuned") else None)
    best = networks.logits(plain, (PROBE[:length] + made + [0] * 64)[:64]).argmax(-1)
    assert made == best[length - 1 : length - 1 + len(made)].tolist()
    assert len(made) == 12 or made[-1] in engine.chat.stop_tokens


def test_both_models_answer_by_name_and_differ(client):
    assert [model.id for model in client.models.list()] == ["tiny", "tiny:tuned"]
    base, tuned = (
        client.chat.completions.create(model=name, messages=HELLO, max_tokens=8, temperature=0)
        for name in ("tiny", "tiny:tuned")
    )
    assert base.choices[0].message.content != tuned.choices[0].message.content
    assert (base.choices[0].finish_reason, base.usage.prompt_tokens, base.usage.completion_tokens) == (
        "length",
        24,
        8,
    )


def test_a_seed_fixes_the_sample(client):
    def sample(seed):
        return client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=8, seed=seed).choices

    assert sample(1) == sample(1) != sample(2)


@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        ({"model": "other"}, openai.NotFoundError, "choose from tiny, tiny:tuned"),
        ({"messages": []}, openai.BadRequestError, "messages"),
        ({"max_tokens": 120}, openai.BadRequestError, "exceed the limit of 128"),
        ({"logit_bias": {"1": 1}}, openai.BadRequestError, "not supported by the CPU engine"),
    ],
)
def test_errors_have_openais_shape(client, request_, error, words):
    with pytest.raises(error, match=words):
        client.chat.completions.create(**{"model": "tiny", "messages": HELLO} | request_)


def tpu_job(topology, **pool):
    return ServeJob(
        model=Model(name="org/model", source="org/model", revision="abc"),
        output="gs://b/runs/serve/k",
        settings=ServeArgs(),
        pool=TpuV6eSliceArgs(topology=topology, **pool).describe("main"),
        backend="tpu",
        adapter=Adapter(folder="gs://b/runs/train/k/adapters/tuned", rank=12),
        host="0.0.0.0",
        port=8000,
    )


def test_vllm_is_told_to_serve_the_adapter_over_the_whole_slice(tiny_model):
    architecture = read_architecture(tiny_model / "config.json", "")
    job = tpu_job("2x4", machine_type="ct6e-standard-4t")
    config = llm_config(job, architecture)
    engine = config["engine_kwargs"]
    assert (engine["tensor_parallel_size"], engine["max_lora_rank"], engine["revision"]) == (8, 16, "abc")
    assert config["placement_group_config"] == {"bundles": [{"TPU": 4}] * 2}
    # Ray Serve LLM finds `BASE:NAME` in the folder NAME under this path.
    folder = f"{config['lora_config']['dynamic_lora_loading_path']}/{job.model.tuned_name.partition(':')[2]}"
    assert folder == job.adapter.folder
    assert (
        config["runtime_env"]["env_vars"].items() >= {"TPU_MULTIHOST_BACKEND": "ray", "MODEL_IMPL_TYPE": "vllm"}.items()
    )
    with pytest.raises(InputError, match="8 heads over all 16 chips"):
        llm_config(tpu_job("4x4"), architecture)


def test_an_idle_model_goes_to_zero_and_its_ingress_stays_on_the_head(tiny_model):
    job = tpu_job("2x4").model_copy(update={"settings": ServeArgs(idle_minutes=60)})
    arguments = serving_args(job, read_architecture(tiny_model / "config.json", ""))
    [model], ingress = arguments["llm_configs"], arguments["ingress_deployment_config"]
    scaling = model["deployment_config"]["autoscaling_config"]
    assert (scaling["min_replicas"], scaling["downscale_to_zero_delay_s"]) == (0, 3600)
    assert model["accelerator_config"] == {"kind": "tpu"} and ingress["autoscaling_config"]["min_replicas"] == 1
    assert list(ingress["ray_actor_options"]["resources"]) == ["node:__internal_head__"]
