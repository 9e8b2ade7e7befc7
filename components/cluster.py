"""A private GKE cluster with the Ray operator, and all that it needs in an empty project."""

from dataclasses import dataclass
from typing import Any, get_args

import pulumi
import pulumi_gcp as gcp
import pulumi_kubernetes as k8s

from ..specs.base import derive
from ..specs.cloud.cluster import GkeRayClusterArgs
from ..specs.cloud.existing import Software
from ..specs.cloud.network import Ranges
from ..specs.errors import InputError, Problem, refuse, suggest
from ..specs.hardware import racks
from ..specs.hardware.pool import SYSTEM_POOL
from ..specs.site import Site
from ._admin import ask_to_share
from ._base import by_variable
from ._cluster import Cluster
from ._kubeconfig import kubeconfig
from ._network import Network, attach_network, create_network
from ._outputs import once_created, require_plain, with_known

_FOR_RACKS: dict[str, Any] = {
    # An upgrade would take a rack's nodes from under a job that runs for weeks. The control plane still gets patches.
    "maintenance_policy": {
        "daily_maintenance_window": {"start_time": "09:00"},
        "maintenance_exclusions": [
            {
                "exclusion_name": "keep-racks-running",
                "start_time": "2025-12-01T00:00:00Z",
                "exclusion_options": {
                    "scope": "NO_MINOR_OR_NODE_UPGRADES",
                    "end_time_behavior": "UNTIL_END_OF_SUPPORT",
                },
            }
        ],
    },
    # This list replaces GKE's default components, so it repeats them.
    "monitoring_config": {
        "enable_components": [
            *("SYSTEM_COMPONENTS", "STORAGE", "HPA", "POD", "DAEMONSET", "DEPLOYMENT", "STATEFULSET"),
            *("CADVISOR", "KUBELET", "DCGM", "JOBSET"),
        ],
        "managed_prometheus": {"enabled": True},
    },
}


@dataclass(frozen=True, kw_only=True)
class ExistingCluster:
    """A reference to a GKE Standard cluster that was created elsewhere. Workload Identity must be on."""

    site: Site
    """The cluster's project, and the zone for new nodes."""
    name: pulumi.Input[str]
    """The cluster's name in GKE. A rack's networks are named after it, or after the stack if it is an Output, so do not
    change between the two."""
    location: pulumi.Input[str]
    """The cluster's zone, or its region if it is regional."""
    node_service_account: pulumi.Input[str]
    """The email of the service account that new nodes run as."""
    provider: k8s.Provider | None = None
    """The Kubernetes provider for the cluster. Default: the program's default Kubernetes provider."""
    version: str | None = None
    """The cluster's GKE version. If given, it is checked against what each pool needs."""
    dataplane_v2: bool | None = None
    """Whether the cluster uses Dataplane V2. An A4xMaxNodePool refuses False."""
    shielded_nodes: bool | None = None
    """Whether the cluster has Shielded Nodes on. An A4xMaxNodePool refuses True."""
    rack_hosts_range: str = Ranges().rack_hosts
    """The IPv4 range of the second host network of A4X Max nodes. It must not overlap the cluster's ranges."""
    installed: tuple[Software, ...] = ()
    """The controllers that the cluster has, which are used and not installed: `prometheusOperator`, `kueue`, `jobset`
    or `dra`."""

    def __post_init__(self) -> None:
        facts = ("version", "dataplane_v2", "shielded_nodes", "rack_hosts_range", "installed")
        require_plain(**{name: getattr(self, name) for name in facts})
        for name in sorted({*self.installed} - {*get_args(Software)}):
            raise InputError.at("ExistingCluster.installed", f"has '{name}'; {suggest(name, get_args(Software))}")


class GkeRayCluster(Cluster):
    """A private GKE cluster with the Ray operator, a network, accounts, an image registry and a namespace for jobs.

    Pods that run as `description.service_account` act as the IAM member `workload_member`. Grant it what they need.
    """

    def __init__(
        self,
        name: str,
        args: GkeRayClusterArgs | None = None,
        *,
        site: Site,
        hf_token: pulumi.Input[str] | None = None,
        wandb_api_key: pulumi.Input[str] | None = None,
        serve_api_key: pulumi.Input[str] | None = None,
        judge_api_key: pulumi.Input[str] | None = None,
        protect: bool = False,
        carries_racks: bool = False,
        builds_images: bool = True,
        has_gateway: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """Set `protect` to make both Pulumi and GKE refuse to delete the cluster.

        Set `carries_racks` to give the cluster the settings that an A4xMaxNodePool needs, such as Shielded Nodes off.
        Without `builds_images`, the Cloud Build API is not switched on. `has_gateway` switches on the Gateway API.
        """
        require_plain(
            name=name,
            protect=protect,
            carries_racks=carries_racks,
            builds_images=builds_images,
            has_gateway=has_gateway,
        )
        self.args = args = args or GkeRayClusterArgs()
        known_args, known_site = with_known(args), with_known(site)
        refuse(Problem(f"{name}.{where}", message) for where, message in known_args.problems_at(known_site))
        if known_args.network:
            ask_to_share(known_args.network, known_site, with_gke=True)
        super().__init__("GkeRayCluster", name, opts)
        self.site = site
        self.version = args.version
        self.dataplane_v2, self.shielded_nodes = True, not carries_racks
        self.rack_hosts_range = args.ranges.rack_hosts
        self.location = args.location_at(site)
        self._cloud_name = args.name_at(site)

        self._prepare_project(builds_images=builds_images)
        self.network = self._find_or_create_network(args, racks.MTU if carries_racks else None)
        self.subnetwork = self.network.subnetwork
        self.own_network = None if args.network else self.network.network
        self.cluster = self._create_cluster(args, protect, carries_racks, has_gateway)
        self.name = self.cluster.name
        self.system_pool = self._create_system_pool(SYSTEM_POOL)

        endpoint = self.cluster.control_plane_endpoints_config.dns_endpoint_config.endpoint
        config = endpoint.apply(lambda host: kubeconfig(self._cloud_name, host))
        self.kubeconfig = once_created(config, self.system_pool)
        # Without the identifier, a changed kubeconfig would replace every object in the cluster.
        self.provider = k8s.Provider(
            self._named("kubernetes"),
            kubeconfig=self.kubeconfig,
            cluster_identifier=self.cluster.id,
            opts=pulumi.ResourceOptions(parent=self),
        )
        # The identity pool comes with the project's first cluster, so its name is taken from the cluster.
        self._identity_pool = self.cluster.workload_identity_config.workload_pool
        self._move_in(by_variable(hf_token, wandb_api_key, serve_api_key, judge_api_key), name=self._cloud_name)
        self.register_outputs({"name": self.name, "kubeconfig": self.kubeconfig})

    def _find_or_create_network(self, args: GkeRayClusterArgs, mtu: int | None) -> Network:
        if args.network:
            return attach_network(args.network, self.site)
        opts = self._child(depends_on=self.after_apis("compute"))
        return create_network(self._cloud_name, self.site, self._named, opts, args.ranges, mtu)

    def _create_cluster(
        self, args: GkeRayClusterArgs, protect: bool, carries_racks: bool, has_gateway: bool
    ) -> gcp.container.Cluster:
        more, secrets_key = {**_FOR_RACKS} if carries_racks else {}, self.key_for(self.site, "container")
        if window := args.maintenance_window:
            policy = more.get("maintenance_policy", {}) | {"recurring_window": window.recurring_window}
            more["maintenance_policy"] = {key: it for key, it in policy.items() if key != "daily_maintenance_window"}
        if has_gateway:
            more["gateway_api_config"] = {"channel": "CHANNEL_STANDARD"}
        if secrets_key is not None:
            more["database_encryption"] = {"state": "ENCRYPTED", "key_name": secrets_key}
        return gcp.container.Cluster(
            self._named("gke"),
            name=self._cloud_name,
            project=self.site.project,
            location=self.location,
            node_locations=[args.home_at(self.site).zone] if args.regional else None,
            resource_labels=self.site.labels,
            deletion_protection=protect,
            min_master_version=args.version,
            release_channel={"channel": args.release_channel.upper()},
            # GKE insists on a first pool, and removes it again. Pools are resources of their own, so that
            # a change to one never touches the cluster.
            remove_default_node_pool=True,
            initial_node_count=1,
            node_config=self._node_config("e2-standard-2"),
            network=self.network.network,
            subnetwork=self.network.subnetwork,
            networking_mode="VPC_NATIVE",
            ip_allocation_policy=self.network.ranges,
            datapath_provider="ADVANCED_DATAPATH",
            private_cluster_config={"enable_private_nodes": True},
            control_plane_endpoints_config={"dns_endpoint_config": {"allow_external_traffic": True}},
            master_authorized_networks_config={
                "cidr_blocks": [{"cidr_block": cidr} for cidr in args.authorized_cidrs],
                "gcp_public_cidrs_access_enabled": False,
            },
            master_auth={"client_certificate_config": {"issue_client_certificate": False}},
            # Flow logs then see the traffic between the pods of a node. Google's recipe for racks does without it.
            enable_intranode_visibility=not carries_racks,
            enable_shielded_nodes=self.shielded_nodes,
            authenticator_groups_config={"security_group": args.security_group} if args.security_group else None,
            workload_identity_config={"workload_pool": derive("{}.svc.id.goog".format, self.site.project)},
            logging_config={"enable_components": ["SYSTEM_COMPONENTS", "WORKLOADS"]},
            addons_config={
                "ray_operator_configs": [{"enabled": True, "ray_cluster_logging_config": {"enabled": True}}],
                "gcs_fuse_csi_driver_config": {"enabled": True},
            },
            **more,
            opts=self._child(
                protect=protect or None,
                depends_on=[
                    *self.after_apis("compute", "container", "logging", "monitoring"),
                    *self.network.resources.values(),
                ],
                # A change to the last two would recreate the cluster, or all its nodes.
                ignore_changes=["nodeConfig", "minMasterVersion", "masterAuth", "enableIntranodeVisibility"],
                # A regional cluster would move its nodes in place, and leave their volumes in the old zone.
                replace_on_changes=["nodeLocations"],
            ),
        )
