"""What the nodes of every pool have in common."""

from typing import Any

import pulumi

from ..specs.capacity import Capacity, Reserved
from ..specs.site import Site

# GKE changes the first as it scales, and adds labels of its own. Either would show as drift.
DRIFTING = ["initialNodeCount", "nodeConfig.labels"]


def node_config(
    site: Site,
    service_account: pulumi.Input[str],
    machine_type: str,
    capacity: Capacity = "onDemand",
    **more: Any,
) -> Any:
    """GKE's own taints are never declared: it would refuse them as duplicates."""
    affinity: dict[str, Any] = {"consume_reservation_type": "NO_RESERVATION"}
    if isinstance(capacity, Reserved):
        affinity = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [capacity.affinity_value(site.project)],
        }
    return {
        "machine_type": machine_type,
        "image_type": "COS_CONTAINERD",
        "service_account": service_account,
        # The account's roles limit what a node may do, not its scopes.
        "oauth_scopes": ["https://www.googleapis.com/auth/cloud-platform"],
        "workload_metadata_config": {"mode": "GKE_METADATA"},
        "shielded_instance_config": {"enable_secure_boot": True, "enable_integrity_monitoring": True},
        "resource_labels": site.labels,
        "spot": capacity == "spot",
        **({"flex_start": True} if capacity == "flexStart" else {}),
        "reservation_affinity": affinity,
        **more,
    }
