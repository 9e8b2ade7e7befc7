"""The launcher Job's own command, from the bundle, with its own dependencies and its own account's token."""

import itertools
import json
import os
import re
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sliceyard.specs.kube import launch_job
from support.marked_secrets import VALUES, leaks
from support.processes import serving

pytestmark = pytest.mark.integration

ALL_DONE = {"model": "done", "images": "done", "data": "done", "train": "done", "serve": "done"}


def statuses(status):
    return {ended.name: ended.status for ended in status.ended}


def test_up_ends_with_a_served_model_and_destroy_takes_all_of_it_away(stack, settings):
    stack.up(**settings, **VALUES)
    [(ending, status)] = stack.await_launches()
    assert (ending, statuses(status)) == ("Complete", ALL_DONE)
    [launcher] = stack.list("Pod", "sliceyard-role=launcher")
    assert leaks(stack.kubelet.environment(launcher)["HF_TOKEN"]) and stack.leaks() == []
    [service], [front] = stack.list("RayService"), stack.list("Service")
    served = status.ended[-1].result
    [tuned] = served["traffic"]["adapters"]  # It was asked under a private name, before it had any traffic.
    assert re.fullmatch(rf"org/tiny:{tuned['run']}-\w+ from {service['metadata']['name']}-head", served["reply"])
    assert served["url"] == stack.plan.outputs["modelUrl"] == f"http://model.{stack.namespace}.svc:8000/v1"
    assert front["spec"]["selector"]["sliceyard-task"] == service["metadata"]["name"]

    # The jobs read the model, the data and their code from the bucket, and run in the images that were built.
    [record] = stack.storage.glob("runs/data/*/record.json")
    job = json.loads(record.read_bytes())["job"]
    assert job["model"]["source"].startswith(f"{stack.plan.deployment.storage}/models/org/tiny/")
    assert job["dataset"]["files"][0].startswith(f"{stack.plan.deployment.storage}/launch/")
    assert len(list(stack.storage.glob("models/org/tiny/*/*.safetensors"))) == 2
    assert len(list(stack.storage.glob("code/*.zip"))) == 1
    used = {pod["spec"]["containers"][0]["image"] for pod in stack.list("Pod", "sliceyard-stage")}
    assert used == stack.google.images and len(used) == 2

    [owner] = [item for item in stack.list("ConfigMap") if item["metadata"]["name"] == "launch-owner"]
    stack.plane.delete(owner, propagationPolicy="Foreground")
    stack.until(lambda: owner["metadata"]["name"] not in [item["metadata"]["name"] for item in stack.list("ConfigMap")])
    assert stack.list("RayJob") == stack.list("RayService") == stack.list("Pod", "sliceyard-stage") == []
    assert record.exists()


def test_sft_and_evaluate_run_as_ray_jobs_and_the_judges_key_stays_in_its_secret(stack, settings):
    workloads = settings["workloads"]
    judge = {"url": "https://judge.example/v1", "model": "judge"}
    recipe = {"model": workloads["model"], "sft": workloads["data"], "evaluate": {"judge": judge}}
    stack.up(**settings | {"workloads": recipe}, **VALUES)
    [(ending, status)] = stack.await_launches()
    assert (ending, [*statuses(status)][2:]) == ("Complete", ["sft", "evaluate"])
    assert stack.started() == ["sft", "sft", "evaluate"] and stack.leaks() == []
    assert len(list(stack.storage.glob("runs/conversations/*/record.json"))) == 1


def test_a_failed_stage_fails_the_job_once_and_says_why(stack, settings):
    stack.operator.scripts["train"] = "fail"
    stack.up(**settings)
    [(ending, status)] = stack.await_launches()
    assert (ending, status.ended[-1].name) == ("Failed", "train")
    assert "out of HBM" in status.ended[-1].result["error"]
    assert len(stack.kubelet.processes) == 1 and stack.started() == ["data", "train"]


def test_a_service_that_fails_to_deploy_gives_its_slice_back(stack, settings):
    stack.operator.scripts["serve"] = "fail"
    stack.up(**settings | {"workloads": {"model": "org/tiny", "serve": {}}})
    [(ending, status)] = stack.await_launches()
    assert ending == "Failed" and "vLLM did not start" in status.ended[-1].result["error"]
    assert stack.list("RayService") == []


def test_a_model_that_we_may_not_read_costs_no_build_and_no_slice(stack, settings):
    settings["workloads"]["model"] = "org/gated"
    stack.up(**settings, **VALUES)
    [(ending, status)] = stack.await_launches()
    assert ending == "Failed" and "is gated" in status.problems[0][1]
    assert stack.google.builds == stack.started() == stack.leaks() == []


def test_a_stockout_is_explained_and_ends_at_its_own_limit(stack, settings):
    settings["workloads"] |= {"capacityWaitMinutes": 0.3, "stallMinutes": 0.1}
    stack.up(pools=["system"], **settings)
    [worker] = stack.until(lambda: stack.list("Pod", "ray.io/node-type=worker"))
    about = {key: worker["metadata"][key] for key in ("name", "namespace", "uid")} | {"kind": "Pod"}
    message = "Node scale up in zones us-east5-b associated with this pod failed: GCE out of resources."
    metadata = {"name": "stockout", "namespace": stack.namespace}
    stack.plane.create(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata,
            "involvedObject": about,
            "reason": "FailedScaleUp",
            "message": message,
        }
    )

    shown = stack.cli("status", user="viewer@example.com").stdout
    assert "is Pending: the zone has no such machines free" in shown and "0 of at most 1 slices intact" in shown
    [(ending, status)] = stack.await_launches()
    assert ending == "Failed" and "got no machines in 0.3 minutes (the zone has no" in status.ended[-1].result["error"]
    assert stack.list("Pod", "sliceyard-stage=train") == []


def test_a_launcher_that_is_killed_is_restarted_and_joins_the_running_job(stack, settings):
    stack.operator.scripts["train"] = "hold"
    stack.up(**settings)
    stack.until(lambda: "train" in stack.started())
    [first] = stack.kubelet.processes.values()
    os.killpg(first.pid, signal.SIGKILL)

    def is_back():
        status = launch_job.read_status(stack.launches()[0])
        return status.stage == "train" and statuses(status)["data"] == "skipped"

    stack.until(is_back)
    del stack.operator.scripts["train"]
    [(ending, status)] = stack.await_launches()
    assert (ending, statuses(status)["model"], statuses(status)["images"]) == (
        "Complete",
        "skipped",
        "skipped",
    )
    assert stack.started() == ["data", "train", "serve"] and len(stack.google.builds) == 2


def test_two_launchers_at_once_start_each_stage_once(stack, settings):
    stack.operator.scripts["data"] = "hold"
    stack.up(**settings)
    [planned] = [resource.inputs for resource in stack.plan.resources if resource.type.endswith(":Job")]
    stack.plane.create(planned | {"metadata": planned["metadata"] | {"name": "twin"}})
    stack.until(lambda: [launch_job.read_status(job).stage for job in stack.launches()] == ["data", "data"])
    del stack.operator.scripts["data"]
    assert [ending for ending, _ in stack.await_launches()] == ["Complete", "Complete"]
    assert stack.started() == ["data", "train", "serve"]


def test_429_and_5xx_replies_change_nothing(stack, settings):
    faults = itertools.cycle([None, 429, None, None, 503, None, 500])

    class Flaky(BaseHTTPRequestHandler):
        """A 500 comes after the request has been carried out, which is the harder case."""

        def do_GET(self):
            body, fault = self.rfile.read(int(self.headers.get("Content-Length") or 0)), next(faults)
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
            reply = (
                None
                if fault in (429, 503)
                else stack.plane.http.request(self.command, self.path, content=body, headers=headers)
            )
            self.send_response(fault or reply.status_code)
            self.end_headers()
            self.wfile.write(b"" if fault else reply.content)

        do_POST = do_PATCH = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Flaky)
    proxy.socket = stack.plane.server_context().wrap_socket(proxy.socket, server_side=True)
    stack.kubelet.api_port = proxy.server_port
    stack.google.failures += [429, 503, 403]
    with serving(proxy):
        stack.up(**settings)
        [(ending, status)] = stack.await_launches()
    assert (ending, statuses(status)) == ("Complete", ALL_DONE)
    assert len(stack.kubelet.processes) == 1 and stack.started() == ["data", "train", "serve"]
