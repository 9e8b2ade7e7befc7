"""Each manifest's entry point, as written, on a local Ray: code from the bundle, and all else in the bucket."""

import contextlib
import json
import math
import tempfile

import openai
import psutil
import pytest

from sliceyard.launch.attempts import read_report, task_of
from sliceyard.launch.inputs import resolve_dataset
from sliceyard.launch.kube.manifests import _SERVE_ENV, manifest
from sliceyard.launch.model_copy import check_model, copy_model
from sliceyard.launch.shipping.bundle import bundle_path, zipped_bundle
from sliceyard.launch.stages import plan_stages
from sliceyard.rehearsal.cluster import local_cluster
from sliceyard.specs import storage
from support.deployed import make_bucket, upload
from support.planning import plan_settings
from support.processes import free_port, until

pytestmark = pytest.mark.integration

KEY = "open-sesame"
# Orbax first asks the Storage Control API about a bucket. That has no emulator, so it is made to do without.
WITHOUT_STORAGE_CONTROL = """
import builtins
def refusing(name, globals=None, locals=None, fromlist=(), level=0, stock=builtins.__import__):
    if "storage_control" in f"{name} {fromlist}" and (globals or {}).get("__name__", "").startswith("orbax"):
        raise ImportError(name)
    return stock(name, globals, locals, fromlist, level)
builtins.__import__ = refusing
"""


@pytest.fixture
def haproxy_places():
    """Or it would share files and ports with any other Ray Serve on this machine.

    Ray adds a node's id to the folder, and HAProxy takes a socket's path up to 97 bytes: pytest's folders are too long.
    """
    files = ("CONFIG_FILE_LOC", "SOCKET_PATH", "EXPORTER_SOCKET_PATH", "METRICS_SOCKET_PATH", "SERVER_STATE_FILE")
    with tempfile.TemporaryDirectory(prefix="ha-", dir="/tmp") as folder:
        places = {name: f"{folder}/{name[:8]}" for name in files} | {"SERVER_STATE_BASE": folder}
        places |= {"METRICS_PORT": free_port(), "STATS_PORT": free_port()}
        yield {f"RAY_SERVE_HAPROXY_{name}": str(place) for name, place in places.items()}


def listens_on(port):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(link.laddr.port == port and link.status == "LISTEN" for link in process.net_connections()):
                return process.name()
    return None


def test_each_stage_runs_and_the_service_answers_through_haproxy(google, tiny_model, pairs, tmp_path, haproxy_places):
    train = {"batchSize": 4, "maxSteps": 4, "checkpointEverySteps": 1, "learningRate": 3e-3}
    workloads = {"model": str(tiny_model), "data": {"source": str(pairs)}, "train": train, "serve": {}}
    workloads["predict"] = {"maxPrompts": 3, "maxReplyTokens": 4}
    plan = plan_settings(name="entry", tpuSlices={"main": {"topology": "2x4"}}, workloads=workloads)
    deployment = plan.deployment
    make_bucket(deployment.runs_bucket.name)
    for resource in plan.resources:
        if resource.type.endswith(":BucketObject"):
            upload(resource.inputs)
    model, _ = copy_model(*check_model(deployment), deployment.storage, lambda _: None)
    # The bucket's mount, which only a node can provide.
    code = tmp_path / bundle_path(deployment.code_hash)
    storage.write_bytes(code, zipped_bundle())
    (code.parent / "sitecustomize.py").write_text(WITHOUT_STORAGE_CONTROL)
    env = {"PYTHONPATH": f"{code}:{code.parent}", "TMPDIR": str(tmp_path), "SLICEYARD_API_KEY": KEY}
    env |= _SERVE_ENV | haproxy_places

    with local_cluster(deployment.pools.values(), tmp_path / "ray.log", env) as target:
        ray, results = target._client, {}
        stages = plan_stages(
            deployment, model, {"data": resolve_dataset(deployment.workloads.data)}, "cpu", target.serve_address
        )
        for stage in stages:
            task = task_of(stage, 1)
            storage.write(storage.locate(task.folder) / "job.json", stage.job)
            spec = manifest(deployment, stage, task, "uid")["spec"]
            [head] = (spec.get("rayClusterSpec") or spec["rayClusterConfig"])["headGroupSpec"]["template"]["spec"][
                "containers"
            ]
            assert {"name": "PYTHONPATH", "value": f"/buckets/data/{code.relative_to(tmp_path)}"} in head["env"]
            if stage.name != "serve":
                job = ray.submit_job(entrypoint=spec["entrypoint"])
                until(lambda job=job: ray.get_job_status(job).is_terminal(), 600)
                results[stage.name] = read_report(task).result
                assert results[stage.name], ray.get_job_logs(job)[-6000:]
        assert storage.locate(results["predict"]["predictions"]).read_bytes().count(b"\n") == results["predict"]["rows"]
        assert results["train"]["losses"][0] == pytest.approx(math.log(2), abs=1e-4) and stages[1].has_products()
        checkpoints = storage.locate(stages[1].job.output) / "checkpoints"
        assert {path.name for path in checkpoints.iterdir()} >= {"4"}

        # This is how KubeRay deploys a RayService. Only the address differs, to stay on loopback.
        host, port = target.serve_address
        config = json.loads(spec["serveConfigV2"]) | {
            "proxy_location": "HeadOnly",
            "http_options": {"host": host, "port": port},
        }
        ray._do_request("PUT", "/api/serve/applications/", json_data=config).raise_for_status()

        def settled():
            application = ray._do_request("GET", "/api/serve/applications/").json()["applications"]["model"]
            return application["status"] in ("RUNNING", "DEPLOY_FAILED") and application

        assert (application := until(settled, 600))["status"] == "RUNNING", application["message"]
        assert until(lambda: listens_on(port), 120) == "haproxy"
        client = openai.OpenAI(base_url=f"http://{host}:{port}/v1", api_key=KEY, max_retries=6)
        request = {"model": model.tuned_name, "messages": [{"role": "user", "content": "Say 1"}], "temperature": 0}
        answer = client.chat.completions.create(**request, max_tokens=16).choices[0].message.content
        pieces = [
            c.choices[0].delta.content for c in client.chat.completions.create(**request, max_tokens=16, stream=True)
        ]
        assert len(pieces) > 1 and "".join(pieces) == answer
        for wrong in ("none", KEY + "x"):
            with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
                client.with_options(api_key=wrong).models.list()
        assert KEY not in ray._do_request("GET", "/api/serve/applications/").text
