"""An emulated pool whose hosts can be taken away and brought, and stages run on it by hand."""

import contextlib
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

from sliceyard.rehearsal.cluster import _hosts, local_cluster
from sliceyard.specs import storage
from sliceyard.specs.work.jobs import Report
from support.processes import until

# Ray notices a lost host in 5 seconds, in place of 15. If it reserves a broken slice, it gives up as soon as on GKE.
_ALERT = {"RAY_health_check_period_ms": "1000", "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "60"}
# `ray start` joins no cluster that keeps to loopback.
_JOIN = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict.fromkeys(("dashboard_agent_listen_port", "min_worker_port", "max_worker_port"), 0)
sizes = {"num_cpus": 2, "resources": json.loads(sys.argv[2]), "object_store_memory": 200 * 2**20}
place = {"gcs_address": sys.argv[1], "node_ip_address": "127.0.0.1"}
node = Node(RayParams(include_log_monitor=False, **place, **ports, **sizes), head=False)
print("joined", flush=True)
signal.pause()
"""
# Orbax completes a checkpoint by renaming it. This keeps it from that for as long as a test's file exists.
_HOLD = """
import os, sys, time
def hold(event, arguments):
    if event == "os.rename":
        flag = os.path.join(os.environ["EMULATED_POOL"], f"hold-{os.path.basename(arguments[1])}")
        while os.path.exists(flag):
            os.close(os.open(f"{flag}.reached", os.O_CREAT))
            time.sleep(0.2)
sys.addaudithook(hold)
"""


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


class Run:
    def __init__(self, client, stage, job, folder, flags):
        self.client, self.folder = client, folder
        storage.write(folder / "job.json", job)
        command = ["python", "-m", f"sliceyard.workloads.{stage}", str(folder), *flags]
        self.name = client.submit_job(entrypoint=shlex.join(command))

    def log(self):
        return self.client.get_job_logs(self.name)

    def has_ended(self):
        return self.client.get_job_status(self.name).is_terminal()

    def wait_for(self, condition):
        def is_met():
            assert not self.has_ended(), self.log()[-4000:]
            time.sleep(0.3)
            return condition()

        return until(is_met, 900, lambda: self.log()[-4000:])

    def await_progress(self, condition):
        def is_met():
            report = storage.read(self.folder / "report.json", Report)
            return report and report.progress and condition(report.progress) and report.progress

        return self.wait_for(is_met)

    def result(self):
        until(lambda: time.sleep(0.3) or self.has_ended(), 1500, lambda: self.log()[-4000:])
        return storage.read(self.folder / "report.json", Report).result or self.log()[-6000:]

    def kill(self):
        psutil.Process(int(self.client.get_job_info(self.name).driver_info.pid)).kill()
        until(self.has_ended, 120)


class Slices:
    def __init__(self, target, pool, folder):
        self.client, self.pool, self.folder = target._client, pool, folder
        self.joined = []

    def run(self, stage, job, *flags):
        folder = Path(job.output) / "attempts" / str(len(self.client.list_jobs()))
        return Run(self.client, stage, job, folder, flags)

    def _raylets(self):
        """Each living raylet of this pool with its environment, read once: a killed one may go at any time."""
        found = {}
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == "raylet" and (env := process.environ()).get("EMULATED_POOL") == str(self.folder):
                    found[process] = env
        return found

    def kill_host(self, slice_number, host):
        """As a preemption does: all of its processes at once, with no warning."""
        wanted = {"TPU_NAME": f"{self.pool.name}-{slice_number}", "TPU_WORKER_ID": str(host)}
        [raylet] = [process for process, env in self._raylets().items() if env.items() >= wanted.items()]
        kill_tree(raylet)
        until(lambda: raylet not in self._raylets(), 60)

    def bring_host(self, slice_number, host):
        node = list(_hosts(self.pool.model_copy(update={"max_slices": slice_number + 1})))[host - self.pool.shape.hosts]
        raylet, raylets_env = next(iter(self._raylets().items()))
        [address] = [word.partition("=")[2] for word in raylet.cmdline() if word.startswith("--gcs-address=")]
        command = [sys.executable, "-c", _JOIN, address, json.dumps(node["resources"])]
        with (self.folder / "hosts.log").open("a") as log:
            env = raylets_env | node["env"]
            self.joined.append(
                psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
            )
        # One at a time, or two would choose the same sockets.
        assert self.joined[-1].stdout.readline() == b"joined\n", (self.folder / "hosts.log").read_text()

    @contextlib.contextmanager
    def holding_checkpoint(self, step):
        """Yields a function that tells whether a run has come to the middle of that checkpoint."""
        (flag := self.folder / f"hold-{step}").touch()
        yield flag.with_suffix(".reached").exists
        flag.unlink()


@contextlib.contextmanager
def emulated(pool, folder):
    storage.write_bytes(folder / "site/sitecustomize.py", _HOLD.encode())
    env = _ALERT | {"EMULATED_POOL": str(folder), "PYTHONPATH": str(folder / "site")}
    with local_cluster([pool], folder / "ray.log", env) as target:
        slices = Slices(target, pool, folder)
        try:
            yield slices
        finally:
            for process in slices.joined:
                kill_tree(process)
                process.stdout.close()
                process.wait()
