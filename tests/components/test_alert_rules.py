"""The planned rules and dashboard under the real promtool. The series are model-labelled, in the exporters' shapes."""

import json
import re

import pytest
from ray.dashboard.modules.metrics.grafana_dashboard_factory import generate_serve_llm_grafana_dashboard

from sliceyard.specs.kube.launch_job import LABELS
from support import gke, prometheus
from support.commands import ROOT
from support.planning import Planned, plan_settings

pytestmark = pytest.mark.integration

BIG = [f"big-0-node-{host}" for host in range(4)]
ONE, GPU = "one-node-0", "theirs-node-0"
SERVICE = {"namespace": "ray", "ray_io_cluster": "serve-1", "application": "model"}
TRAINING = {"namespace": "ray", "ray_io_cluster": "train-1"}
BUCKETS = ("10000.0", "60000.0", "120000.0", "+Inf")


def plan(**alerts):
    slices = {"big": {"topology": "4x4"}, "one": {"topology": "2x4"}}
    return plan_settings(tpuSlices=slices, monitoring={"alerts": alerts})


@pytest.fixture(scope="module")
def default():
    return plan()


def selector(metric, labels):
    return f"{metric}{{{','.join(f'{key}={json.dumps(value)}' for key, value in labels.items())}}}"


class Cluster:
    """Two hours, by the minute, of the planned nodes and a GPU node that is not ours. At first all is well."""

    def __init__(self, plan):
        self.planned, self.series = Planned(plan), []
        allowed = self.planned["monitoring-release"].inputs["values"]["kube-state-metrics"]["metricLabelsAllowlist"]
        self._exported = {kind: keys.split(",") for kind, keys in re.findall(r"(\w+)=\[(.*?)\]", " ".join(allowed))}
        self.add_launch("launch-1", 1000)
        self.add_labels("service", {"sliceyard-serving": "up"}, namespace="ray", service="model")
        for name in ("available", "ready_replicas"):
            self.add(f"ray_sliceyard_serve_{name}", 1, namespace="ray", ray_io_cluster="serve-1")
        for node in gke.nodes(plan):
            metadata, chips = node["metadata"], node["status"]["capacity"]["google.com/tpu"]
            self._add_node(metadata["name"], metadata["labels"], "google_com_tpu", chips)
        self._add_node(GPU, {"cloud.google.com/gke-nodepool": "theirs"}, "nvidia_com_gpu", 2)
        for name, values in (
            ("step", "1+1x120"),
            ("steps", 500),
            ("loss", 0.5),
            ("stalled_seconds", 4),
            ("chip_tokens_per_second", 9000),
            ("share_of_peak", 0.4),
        ):
            self.add(f"ray_sliceyard_train_{name}", values, **TRAINING)
        self.add("ray_node_cpu_count", 4, **TRAINING)
        self.add("ray_serve_application_status", 6, **SERVICE)
        self.add_requests(100, "200")
        for name in ("generation_tokens_total", "num_requests_waiting"):
            self.add(f"ray_vllm_{name}", "0+9x120", **SERVICE)
        for bound in ("1.0", "+Inf"):
            self.add("ray_vllm_time_to_first_token_seconds_bucket", "0+9x120", **SERVICE, le=bound)

    def add_labels(self, kind, labels, **names):
        keys = [key for key in self._exported[f"{kind}s"] if key in labels]
        self.add(f"kube_{kind}_labels", 1, **names, **{f"label_{prometheus.label_name(it)}": labels[it] for it in keys})

    def add_launch(self, name, created, failed=0, active=0, labels=LABELS):
        job = {"namespace": "ray", "job_name": name}
        self.add_labels("job", labels, **job)
        self.add("kube_job_created", created, **job)
        self.add("kube_job_failed", failed, **job, condition="true")
        self.add("kube_job_status_active", active, **job)

    def _add_node(self, node, labels, resource, chips):
        self.add_labels("node", labels, node=node)
        self.add("kube_node_status_condition", 1, node=node, condition="Ready", status="true")
        pod = {"namespace": "ray", "pod": f"on-{node}"}
        self.add("kube_pod_info", 1, **pod, node=node, created_by_kind="RayCluster")
        for phase in ("Running", "Pending"):
            self.add("kube_pod_status_phase", int(phase == "Running"), **pod, phase=phase)
        for name, amount in {"cpu": 16, resource: chips}.items():
            self.add("kube_node_status_capacity", amount, node=node, resource=name)
            self.add("kube_node_status_allocatable", amount, node=node, resource=name)
            self.add("kube_pod_container_resource_limits", amount, **pod, container="ray", node=node, resource=name)
        of_tpus = {"duty_cycle_node": 80, "tensorcore_utilization_node": 30, "memory_used_node": 2e10}
        of_gpus = {"DCGM_FI_DEV_GPU_UTIL": 90, "DCGM_FI_DEV_FB_USED": 9000}
        for metric, value in (of_gpus if node == GPU else of_tpus).items():
            for chip in range(chips):
                self.add(metric, value, node=node, chip=str(chip))

    def add(self, metric, values, **labels):
        self.series.append((metric, labels, values if isinstance(values, str) else f"{values}+0x120"))

    def add_requests(self, a_minute, status, under="10000.0", **more):
        labels = SERVICE | {"status_code": status, "route": f"/{len(self.series)}"} | more
        self.add("ray_serve_num_http_requests_total", f"0+{a_minute}x120", **labels)
        for bound in BUCKETS:
            rise = a_minute if float(bound) >= float(under) else 0
            self.add("ray_serve_http_request_latency_ms_bucket", f"0+{rise}x120", **labels, le=bound)

    def set(self, metrics, values, **labels):
        """Each series that matches gets these values, or with None is removed."""
        found = [it for it in self.series if re.fullmatch(metrics, it[0]) and labels.items() <= it[1].items()]
        assert found
        self.series = [it for it in self.series if it not in found]
        for metric, all_labels, _ in found if values is not None else ():
            self.add(metric, values, **all_labels)

    def check(self, folder, **checks):
        rules = prometheus.write(folder / "rules.json", self.planned["monitoring-alerts"].inputs["spec"])
        series = [{"series": selector(metric, labels), "values": values} for metric, labels, values in self.series]
        tests = {"rule_files": [rules], "tests": [{"interval": "1m", "input_series": series, **checks}]}
        assert "SUCCESS" in prometheus.run("promtool", "test", "rules", prometheus.write(folder / "tests.json", tests))

    def expect(self, folder, minute=120, *alerts):
        """Nothing fires before this minute, and then these alerts and no other."""
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        names = [alert["name"] for alert in alerts]
        counts = [{"labels": selector("", {"alertname": name}), "value": names.count(name)} for name in set(names)]
        ever = 'count_over_time(ALERTS{alertstate="firing"}[3h])'
        self.check(
            folder,
            promql_expr_test=[
                {"expr": ever, "eval_time": f"{minute - 1}m", "exp_samples": []},
                {"expr": firing, "eval_time": f"{minute}m", "exp_samples": counts},
            ],
            alert_rule_test=[
                {
                    "alertname": name,
                    "eval_time": f"{minute}m",
                    "exp_alerts": [alert["expected"] for alert in alerts if alert["name"] == name],
                }
                for name in set(names)
            ],
        )


@pytest.fixture
def cluster(default):
    return Cluster(default)


def alert(name, severity, summary, description, **labels):
    labels |= {"severity": severity, "source": "sliceyard"}
    annotations = {"summary": summary, "description": description}
    return {"name": name, "expected": {"exp_labels": labels, "exp_annotations": annotations}}


PLACES = {
    ONE: {"pool": "one", "node_pool": "one", "topology": "2x4"},
    GPU: {"pool": "theirs", "node_pool": "theirs"},
    **{node: {"pool": "big", "node_pool": "big-0", "topology": "4x4"} for node in BIG},
}
UTILIZATION = "duty_cycle_node|tensorcore_utilization_node|DCGM_FI_DEV_GPU_UTIL"


def idle(node, chips, minutes=30):
    summary = f"Pool {PLACES[node]['pool']} bills for accelerators that have been idle for {minutes} minutes"
    return alert(
        "AcceleratorsIdle", "warning", summary, f"Node {node} has {chips} idle chips.", node=node, **PLACES[node]
    )


def test_the_rules_are_valid(cluster, tmp_path):
    rules = prometheus.write(tmp_path / "rules.json", cluster.planned["monitoring-alerts"].inputs["spec"])
    assert "18 rules found" in prometheus.run("promtool", "check", "rules", "--lint-fatal", rules)


def test_a_cluster_at_work_raises_nothing_even_while_two_copies_of_kube_state_metrics_report(cluster, tmp_path):
    cluster.series += [(m, labels | {"instance": "new"}, v) for m, labels, v in cluster.series if m.startswith("kube_")]
    cluster.expect(tmp_path)
    chips = {"expr": "sum(node:sliceyard_chips:sum + node:sliceyard_claimed_chips:sum)", "eval_time": "5m"}
    cluster.check(tmp_path, promql_expr_test=[chips | {"exp_samples": [{"labels": "{}", "value": 2 * (16 + 8 + 2)}]}])


def test_a_cluster_at_zero_raises_nothing(cluster, tmp_path):
    cluster.series = [it for it in cluster.series if it[1].get("node", "").startswith("system")]
    cluster.expect(tmp_path)


@pytest.mark.parametrize(("node", "chips"), [(ONE, 8), (GPU, 2)])
def test_accelerators_that_a_pod_holds_and_does_not_use_are_idle(cluster, tmp_path, node, chips):
    cluster.set(UTILIZATION, "50+0x9 0+0x110", node=node)
    cluster.expect(tmp_path, 40, idle(node, chips))


def test_a_slice_that_no_pod_holds_is_idle_with_no_exporter_and_is_not_incomplete(cluster, tmp_path):
    for node in BIG:
        cluster.set(UTILIZATION, None, node=node)
        cluster.set("kube_pod_status_phase", 0, pod=f"on-{node}")  # They have finished.
    cluster.expect(tmp_path, 30, *(idle(node, 4) for node in BIG))


def test_one_busy_chip_or_work_now_and_then_is_not_idle(cluster, tmp_path):
    cluster.set(UTILIZATION, 0, node=GPU, chip="0")
    cluster.set(UTILIZATION, " ".join(["0+0x24 5"] * 5), node=ONE)
    cluster.expect(tmp_path)


def test_accelerators_that_nothing_measures_are_not_taken_for_idle_or_for_busy(cluster, tmp_path):
    cluster.set(UTILIZATION, None, node=ONE)
    summary = "Pool one reports no utilization, so idle accelerators would go unnoticed"
    text = f"Pods hold 8 chips on node {ONE}. Look for its exporter in Prometheus's targets."
    cluster.expect(tmp_path, 30, alert("AcceleratorsUnmeasured", "warning", summary, text, node=ONE, **PLACES[ONE]))


@pytest.mark.parametrize(
    ("metrics", "values", "labels", "chips"),
    [
        (".*", None, {"node": BIG[3]}, 12),
        ("kube_node_status_condition", 0, {"node": BIG[3]}, 12),
        ("kube_node_status_allocatable", 3, {"node": BIG[3], "resource": "google_com_tpu"}, 15),
        ("kube_node_status_allocatable", 0, {"resource": "google_com_tpu"}, 0),
        ("kube_pod_status_phase", 0, {"pod": f"on-{BIG[3]}"}, 12),
    ],
    ids=["a host is gone", "a host is not ready", "a chip has failed", "all chips have failed", "a worker has ended"],
)
def test_a_slice_is_incomplete(cluster, tmp_path, metrics, values, labels, chips):
    cluster.set(".*", None, node=ONE)
    cluster.set(metrics, values, **labels)
    summary = "A slice of pool big lacks a host or a worker, and the rest of it bills"
    text = f"Only {chips} chips of node pool big-0 are healthy, or have a running pod."
    cluster.expect(tmp_path, 15, alert("SliceIncomplete", "critical", summary, text, pool="big", node_pool="big-0"))


def test_a_slice_may_take_ten_minutes_to_come_up(cluster, tmp_path):
    cluster.set("kube_node_status_condition", "0+0x9 1+0x110", node=BIG[3])
    cluster.expect(tmp_path)


def pending(minutes=30):
    summary = f"Pods in ray have been Pending for {minutes} minutes"
    text = "For the reason: kubectl describe pod -n ray stuck"
    return alert("PodsPending", "warning", summary, text, namespace="ray", pod="stuck")


def test_a_pod_is_pending_too_long_and_one_that_starts_is_not(cluster, tmp_path):
    cluster.add("kube_pod_status_phase", 1, namespace="ray", pod="stuck", phase="Pending")
    cluster.add("kube_pod_status_phase", "1+0x28 0+0x90", namespace="ray", pod="slow", phase="Pending")
    cluster.expect(tmp_path, 30, pending())


def stalled(how_long):
    summary, text = "Training holds its machines and takes no steps", f"train-1 has taken no step for {how_long}."
    return alert("TrainingStalled", "critical", summary, text, **TRAINING)


def test_training_stalls(cluster, tmp_path):
    cluster.set("ray_sliceyard_train_stalled_seconds", "0+60x120")
    cluster.expect(tmp_path, 21, stalled("21m 0s"))


def test_training_that_has_ended_has_not_stalled(cluster, tmp_path):
    cluster.set("ray_sliceyard_train_stalled_seconds", "0+60x19 stale")
    cluster.expect(tmp_path)


@pytest.mark.parametrize("status", [1, 2])
def test_a_service_is_down_but_not_while_it_deploys(cluster, tmp_path, status):
    cluster.set("ray_serve_application_status", f"5+0x19 {status}+0x100")
    summary, text = "A service has failed to start, or is unhealthy", "Ray Serve cannot keep model on serve-1 running."
    cluster.expect(tmp_path, 25, alert("ServingDown", "critical", summary, text, **SERVICE))


def failing(percent, limit=5):
    text = f"{percent}% of requests to model on serve-1 get a 5xx status."
    return alert("ServingErrors", "critical", f"Over {limit}% of requests fail", text, **SERVICE)


def test_requests_fail_and_health_checks_do_not_hide_it(cluster, tmp_path):
    cluster.add_requests(25, "503")
    cluster.add_requests(5000, "200", application="")
    cluster.expect(tmp_path, 6, failing(20))


def test_a_few_failures_the_clients_mistakes_and_failing_health_checks_raise_nothing(cluster, tmp_path):
    for a_minute, status in ((4, "500"), (50, "401"), (50, "499")):
        cluster.add_requests(a_minute, status)
    cluster.add_requests(500, "503", under="+Inf", application="")
    cluster.expect(tmp_path)


def test_one_failure_on_a_quiet_service_raises_nothing(cluster, tmp_path):
    cluster.set("ray_serve_num_http_requests_total", 7)
    cluster.add("ray_serve_num_http_requests_total", "1+0x30 2+0x90", **SERVICE, status_code="500")
    cluster.expect(tmp_path)


def timing_out():
    text = "Requests to model on serve-1 time out, or their clients leave after waiting for over a minute."
    return alert("ServingTimeouts", "warning", "Requests time out", text, **SERVICE)


@pytest.mark.parametrize(("status", "under"), [("408", "10000.0"), ("499", "120000.0")])
def test_requests_time_out_even_if_they_are_few_of_all(cluster, tmp_path, status, under):
    cluster.add_requests(1, status, under)
    cluster.expect(tmp_path, 3, timing_out())


def test_one_timeout_raises_nothing(cluster, tmp_path):
    cluster.add("ray_serve_num_http_requests_total", "1+0x30 2+0x90", **SERVICE, status_code="408")
    cluster.expect(tmp_path)


@pytest.mark.parametrize("a_minute", [4, 25])
def test_many_requests_that_are_turned_away_are_told_of_and_a_few_are_not(cluster, tmp_path, a_minute):
    cluster.add_requests(a_minute, "429")
    text = "20% of requests to model on serve-1 get a 429. Raise serve.replicas."
    overloaded = alert("ServingOverloaded", "warning", "Over 5% of requests are turned away", text, **SERVICE)
    cluster.expect(tmp_path, *([6, overloaded] if a_minute == 25 else []))


def test_the_latest_launch_fails(cluster, tmp_path):
    cluster.add_launch("launch-2", 2000, failed="0+0x19 1+0x100")
    text = "launch-2 in ray has failed. For the cause: sliceyard status"
    failed = alert(
        "LaunchFailed", "critical", "The latest launch has failed", text, namespace="ray", job_name="launch-2"
    )
    cluster.expect(tmp_path, 20, failed)


def test_a_failure_that_a_later_launch_follows_and_another_kind_of_job_raise_nothing(cluster, tmp_path):
    cluster.add_launch("launch-0", 500, failed=1)
    cluster.add_launch("train-1", 3000, failed=1, labels={})
    cluster.expect(tmp_path)


@pytest.mark.parametrize(
    ("labels", "available", "is_launching", "fires"),
    [
        ({"sliceyard-serving": "up"}, "1+0x9 stale", False, True),
        ({"sliceyard-serving": "up"}, "1+0x9 0+0x110", True, True),
        ({"sliceyard-serving": "paused"}, "1+0x9 stale", False, True),
        ({"sliceyard-serving": "paused"}, "1+0x9 stale", True, False),
        ({"sliceyard-serving": "up", "sliceyard-parked": "true"}, "1+0x9 0+0x110", False, False),
        ({}, "1+0x9 stale", False, False),
        ({"sliceyard-serving": "up"}, "1+0x9 0+0x3 1+0x100", False, False),
    ],
    ids=["vanished", "no replica", "never came back", "yields to a job", "parked", "stopped", "restarts quickly"],
)
def test_a_service_that_should_be_there_is_missed(cluster, tmp_path, labels, available, is_launching, fires):
    cluster.set("kube_service_labels", None)
    cluster.add_labels("service", labels, namespace="ray", service="model")
    cluster.set("ray_sliceyard_serve_available", available)
    cluster.set("kube_job_status_active", int(is_launching))
    summary = "The model should be served, and no replica of it is ready"
    text = "Nothing answers for the model in ray. For the cause: sliceyard status"
    cluster.expect(tmp_path, *([15, alert("ServiceMissing", "critical", summary, text, namespace="ray")] * fires))


def test_a_pool_of_cpus_bills_with_no_work_but_not_while_a_pod_runs_there(cluster, tmp_path):
    for node in ("busy", "unused"):
        cluster.add_labels("node", {"cloud.google.com/gke-nodepool": "cpu", "sliceyard-pool": "cpu"}, node=node)
        pods = [("kube-system", "ReplicaSet", 1), ("monitoring", "DaemonSet", 1), ("ray", "Job", int(node == "busy"))]
        for namespace, kind, is_running in pods:
            cluster.add("kube_pod_info", 1, namespace=namespace, pod=node, node=node, created_by_kind=kind)
            cluster.add("kube_pod_status_phase", is_running, namespace=namespace, pod=node, phase="Running")
    summary = "Pool cpu bills for nodes that have had no work for 30 minutes"
    text = "Node unused runs no pod but GKE's own. Lower its pool's minNodes."
    cluster.expect(
        tmp_path, 30, alert("PoolUnused", "warning", summary, text, node="unused", pool="cpu", node_pool="cpu")
    )


def slow(how_long, limit=60):
    summary = f"Over 5% of requests take more than {limit} seconds"
    return alert(
        "ServingSlow", "warning", summary, f"The 95th percentile for model on serve-1 is {how_long}.", **SERVICE
    )


def test_requests_are_slow(cluster, tmp_path):
    cluster.add_requests(100, "200", under="+Inf")
    cluster.expect(tmp_path, 11, slow("2m 0s"))


def test_a_few_slow_requests_raise_nothing(cluster, tmp_path):
    cluster.add_requests(4, "200", under="+Inf")
    cluster.expect(tmp_path)


def test_each_limit_is_a_setting(tmp_path):
    cluster = Cluster(plan(idleMinutes=11, pendingMinutes=11, stallMinutes=10, errorPercent=0.5, latencySeconds=2.5))
    cluster.set(UTILIZATION, 0, node=ONE)
    cluster.add("kube_pod_status_phase", 1, namespace="ray", pod="stuck", phase="Pending")
    cluster.set("ray_sliceyard_train_stalled_seconds", "0+60x120")
    cluster.add("ray_serve_num_http_requests_total", "0+0x4 0+1x115", **SERVICE, status_code="500", pod="late")
    cluster.set("ray_serve_num_http_requests_total", "0+20x120", status_code="200")
    expected = idle(ONE, 8, 11), pending(11), stalled("11m 0s"), failing(5, 0.5), slow("9.5s", 2.5)
    cluster.expect(tmp_path, 11, *expected)


def test_each_query_of_the_dashboard_returns_data(cluster, tmp_path):
    cluster.set(UTILIZATION, 0, node=ONE)  # So that there is an alert to show.
    one = {"eval_time": "35m", "exp_samples": [{"labels": "{}", "value": 1}]}
    queries = [query.replace("$__rate_interval", "2m") for query in prometheus.queries(cluster.planned)]
    cluster.check(tmp_path, promql_expr_test=[one | {"expr": f"group(({query}) >= 0)"} for query in queries])


def test_the_manual_says_where_each_metric_was_checked(cluster):
    [group] = cluster.planned["monitoring-alerts"].inputs["spec"]["groups"]
    queries = [*prometheus.queries(cluster.planned), *(rule["expr"] for rule in group["rules"])]
    used = set().union(*map(prometheus.metrics_in, queries)) - {rule.get("record") for rule in group["rules"]}
    manual = (ROOT / "docs/monitoring.md").read_text()
    table = [line.split("|")[1] for line in manual.partition("\n## Metrics\n")[2].splitlines() if line.startswith("|")]
    assert used == set(re.findall(r"`(\w+)`", "".join(table))) == {it[0] for it in cluster.series} | {"ALERTS"}
    assert [rule["alert"] for rule in group["rules"] if "alert" in rule and f"`{rule['alert']}`" not in manual] == []
    rays_own = generate_serve_llm_grafana_dashboard()[0]
    assert [name for name in used if name.startswith("ray_vllm_") and name not in rays_own] == []
