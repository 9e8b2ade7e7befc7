"""Our Grafana dashboard: alerts, accelerator use, and the progress of training and serving."""

from typing import Any, NamedTuple

from ._alert_rules import CHIPS, CLAIMED, FAILURES, HEALTHY, REQUESTS, SERVICE, latency_seconds, with_pool

# The chart gives its Prometheus this id.
_SOURCE = {"type": "prometheus", "uid": "prometheus"}
_WINDOW = "$__rate_interval"
_WIDTH, _HEIGHT = 24, 8
_CLUSTER, _APPLICATION = "{{ray_io_cluster}}", "{{application}} {{ray_io_cluster}}"


class _Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]  # Keyed by legend.


def _by_cluster(operator: str, query: str) -> str:
    return f"{operator} by (ray_io_cluster) ({query})"


def _by_pool(operator: str, query: str) -> str:
    return f"{operator} by (pool) ({with_pool(query)})"


def _rate(counter: str) -> str:
    return f"sum by ({SERVICE}) (rate({counter}[{_WINDOW}]))"


_FIRST_TOKENS = f"sum by (ray_io_cluster, le) (rate(ray_vllm_time_to_first_token_seconds_bucket[{_WINDOW}]))"
_ROWS = {
    "Attention": [
        _Panel(
            "Alerts firing",
            "short",
            {"{{alertname}}": 'count by (alertname) (ALERTS{alertstate="firing", source="sliceyard"})'},
        ),
        _Panel(
            "Pending pods", "short", {"{{namespace}}": 'sum by (namespace) (kube_pod_status_phase{phase="Pending"})'}
        ),
        _Panel("Ray nodes that report", "short", {_CLUSTER: _by_cluster("count", "ray_node_cpu_count")}),
    ],
    "Accelerators": [
        _Panel(
            "Chips",
            "short",
            {
                "{{pool}} billing": f"sum by (pool) ({CHIPS})",
                "{{pool}} healthy": f"sum by (pool) ({HEALTHY})",
                "{{pool}} held by pods": f"sum by (pool) ({CLAIMED})",
            },
        ),
        _Panel(
            "Utilization",
            "percent",
            {
                "{{pool}} duty cycle": _by_pool("avg", "duty_cycle_node"),
                "{{pool}} TensorCores": _by_pool("avg", "tensorcore_utilization_node"),
                "{{pool}} GPUs": _by_pool("avg", "DCGM_FI_DEV_GPU_UTIL"),
            },
        ),
        _Panel(
            "Memory in use on the fullest chip",
            "bytes",
            {
                "{{pool}} TPUs": _by_pool("max", "memory_used_node"),
                "{{pool}} GPUs": _by_pool("max", "DCGM_FI_DEV_FB_USED * 2 ^ 20"),
            },
        ),
    ],
    "Training": [
        _Panel(
            "Step",
            "short",
            {
                _CLUSTER: _by_cluster("max", "ray_sliceyard_train_step"),
                f"{_CLUSTER} last": _by_cluster("max", "ray_sliceyard_train_steps"),
            },
        ),
        _Panel("Loss", "short", {_CLUSTER: _by_cluster("max", "ray_sliceyard_train_loss")}),
        _Panel(
            "Tokens a second on each chip",
            "short",
            {_CLUSTER: _by_cluster("max", "ray_sliceyard_train_chip_tokens_per_second")},
        ),
        _Panel(
            "Share of the chips' peak",
            "percentunit",
            {_CLUSTER: _by_cluster("max", "ray_sliceyard_train_share_of_peak")},
        ),
        _Panel("Time since a step", "s", {_CLUSTER: _by_cluster("max", "ray_sliceyard_train_stalled_seconds")}),
    ],
    "Serving": [
        _Panel(
            "Requests",
            "reqps",
            {_APPLICATION: _rate(REQUESTS), f"{_APPLICATION} 5xx": f"{_rate(FAILURES)} or 0 * {_rate(REQUESTS)}"},
        ),
        _Panel(
            "Time to a whole reply",
            "s",
            {f"{_APPLICATION} p{percent}": latency_seconds(percent / 100, _WINDOW) for percent in (50, 95)},
        ),
        _Panel("Replicas ready", "short", {_CLUSTER: _by_cluster("max", "ray_sliceyard_serve_ready_replicas")}),
        _Panel(
            "Is it running?",
            "bool_yes_no",
            {_APPLICATION: f"max by ({SERVICE}) (ray_serve_application_status == bool 6)"},
        ),
    ],
    "vLLM": [
        _Panel(
            "Tokens generated",
            "cps",
            {_CLUSTER: _by_cluster("sum", f"rate(ray_vllm_generation_tokens_total[{_WINDOW}])")},
        ),
        _Panel("Time to the first token", "s", {f"{_CLUSTER} p95": f"histogram_quantile(0.95, {_FIRST_TOKENS})"}),
        _Panel("Requests waiting", "short", {_CLUSTER: _by_cluster("sum", "ray_vllm_num_requests_waiting")}),
    ],
}


def dashboard() -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    for number, (title, row) in enumerate(_ROWS.items()):
        top, width = number * (_HEIGHT + 1), _WIDTH // len(row)
        panels.append({"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": _WIDTH, "h": 1}})
        for column, panel in enumerate(row):
            panels.append(_chart(panel) | {"gridPos": {"x": column * width, "y": top + 1, "w": width, "h": _HEIGHT}})
    return {
        "uid": "sliceyard",
        "title": "sliceyard",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "graphTooltip": 1,  # One crosshair for all panels.
        "panels": [panel | {"id": number} for number, panel in enumerate(panels, 1)],
    }


def _chart(panel: _Panel) -> dict[str, Any]:
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "datasource": _SOURCE, "expr": query, "legendFormat": legend}
            for number, (legend, query) in enumerate(panel.queries.items())
        ],
    }
