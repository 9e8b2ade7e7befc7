"""Prometheus and Grafana for the Ray clusters of a GKE cluster."""

import functools
import json
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from ..specs import pods
from ..specs.monitoring import Monitoring, MonitoringStackArgs
from ..specs.names import check_label, check_length
from ._base import Component, checking
from .cluster import ExistingCluster, GkeRayCluster

CHART = "kube-prometheus-stack"
CHART_VERSION = "88.5.3"
_CHART_REPOSITORY = "https://prometheus-community.github.io/helm-charts"
# The chart cuts its full name here, and service names would then no longer follow from ours.
_RELEASE_NAME_LIMIT = 26
_DASHBOARDS = ("default", "data", "train", "serve", "serve_deployment", "serve_llm")


class MonitoringStack(Component):
    """kube-prometheus-stack, scraping every Ray pod, with Ray's dashboards in Grafana.

    Nothing is public. The chart generates Grafana's password, into the Secret `NAME-grafana` in the
    namespace `NAME`. Give Ray heads `description.ray_head_env` for the Metrics tab of their dashboard.
    """

    def __init__(
        self,
        name: str,
        args: MonitoringStackArgs | None = None,
        *,
        cluster: GkeRayCluster | ExistingCluster,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        with checking(name):
            check_length(check_label(name), "Helm release", _RELEASE_NAME_LIMIT)
        super().__init__("MonitoringStack", name, opts)
        self._provider, self._labels = cluster.provider, cluster.site.labels
        self.description = Monitoring(
            namespace=name, grafana_service=f"{name}-grafana", prometheus_service=f"{name}-prometheus"
        )
        # Deleting the namespace deletes Prometheus's disk, which would outlive both the chart and the cluster.
        self.namespace = k8s.core.v1.Namespace(
            self._named("namespace"),
            metadata={"name": name, "labels": self._labels},
            opts=self._child(provider=self._provider),
        )
        self.release = self._install(name, args or MonitoringStackArgs())
        self.pod_monitors = [self._monitor(role, ports) for role, ports in pods.METRICS_PORTS.items()]
        self.dashboards = [self._add_dashboard(key, content) for key, content in _ray_dashboards().items()]
        self.register_outputs({"namespace": self.namespace.metadata.name})

    def _install(self, name: str, args: MonitoringStackArgs) -> k8s.helm.v3.Release:
        return k8s.helm.v3.Release(
            self._named("release"),
            name=name,
            namespace=self.namespace.metadata.name,
            chart=CHART,
            version=CHART_VERSION,
            repository_opts={"repo": _CHART_REPOSITORY},
            values=_chart_values(name, args, self._labels),
            # A failed install is rolled back, or every later `up` would find the name in use.
            atomic=True,
            cleanup_on_fail=True,
            timeout=900,
            opts=self._child(provider=self._provider),
        )

    def _metadata(self, name: str, **labels: str) -> Any:
        return {"name": name, "namespace": self.namespace.metadata.name, "labels": {**self._labels, **labels}}

    def _monitor(self, role: str, ports: dict[str, int]) -> k8s.apiextensions.CustomResource:
        # Ray's dashboards filter on this label.
        cluster_label = {
            "sourceLabels": ["__meta_kubernetes_pod_label_ray_io_cluster"],
            "targetLabel": "ray_io_cluster",
        }
        return k8s.apiextensions.CustomResource(
            self._named(f"ray-{role}"),
            api_version="monitoring.coreos.com/v1",
            kind="PodMonitor",
            metadata=self._metadata(f"ray-{role}"),
            spec={
                "namespaceSelector": {"any": True},
                "selector": {"matchLabels": {pods.NODE_TYPE_LABEL: role}},
                "podMetricsEndpoints": [{"port": port, "relabelings": [cluster_label]} for port in ports],
            },
            # The release brings the kind's definition.
            opts=self._child(provider=self._provider, depends_on=[self.release]),
        )

    def _add_dashboard(self, key: str, content: str) -> k8s.core.v1.ConfigMap:
        # One each: together they would pass a ConfigMap's limit of 1 MiB.
        name = f"ray-dashboard-{key.replace('_', '-')}"
        return k8s.core.v1.ConfigMap(
            self._named(name),
            metadata=self._metadata(name, grafana_dashboard="1"),
            data={f"ray_{key}.json": content},
            opts=self._child(provider=self._provider),
        )


def _chart_values(name: str, args: MonitoringStackArgs, labels: dict[str, str]) -> dict[str, Any]:
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{args.disk_size_gb}Gi"}},
    }
    # GKE hides its control plane, and these scrapers would put Services into kube-system.
    hidden = ("kubeControllerManager", "kubeScheduler", "kubeEtcd", "kubeProxy", "coreDns", "kubeDns")
    return {
        "fullnameOverride": name,
        "commonLabels": labels,
        **{scraper: {"enabled": False} for scraper in hidden},
        "kubelet": {"namespace": name},
        "prometheusOperator": {
            # A private control plane cannot reach a webhook's port.
            "admissionWebhooks": {"enabled": False},
            "tls": {"enabled": False},
            "kubeletService": {"namespace": name},
        },
        "prometheus": {
            "prometheusSpec": {
                "retention": f"{args.retention_days}d",
                "retentionSize": f"{args.disk_size_gb * 8 // 10}GB",
                "storageSpec": {"volumeClaimTemplate": {"spec": claim}},
                "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Retain"},
                # Otherwise only monitors and rules with the release's own label are read.
                "podMonitorSelectorNilUsesHelmValues": False,
                "serviceMonitorSelectorNilUsesHelmValues": False,
                "ruleSelectorNilUsesHelmValues": False,
            }
        },
        "grafana": {
            "fullnameOverride": f"{name}-grafana",
            # Ray's dashboard shows Grafana's panels in frames.
            "grafana.ini": {"security": {"allow_embedding": True}},
        },
    }


@functools.cache
def _ray_dashboards() -> dict[str, str]:
    """From the installed Ray, so that their ids and queries are those that its heads expect."""
    from ray.dashboard.modules.metrics import grafana_dashboard_factory as factory

    generated = {key: getattr(factory, f"generate_{key}_grafana_dashboard")()[0] for key in _DASHBOARDS}
    return {key: json.dumps(json.loads(content), separators=(",", ":")) for key, content in generated.items()}
