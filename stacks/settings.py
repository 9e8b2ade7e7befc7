"""The settings of a stack: one field for each `sliceyard:` key."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field
from pydantic.alias_generators import to_snake

from ..specs.base import Positive, Spec
from ..specs.cloud.access import Access
from ..specs.cloud.bucket import GcsBucketArgs
from ..specs.cloud.budget import BudgetArgs
from ..specs.cloud.existing import ClusterSettings
from ..specs.cloud.monitoring import RECEIVER_KEYS, MonitoringStackArgs
from ..specs.cloud.patches import Patch
from ..specs.cloud.ray_cluster import RayClusterArgs
from ..specs.containers import ReadyMadeImages
from ..specs.hardware.machines import MachineConfigs
from ..specs.hardware.node_pool import GkeNodePoolArgs
from ..specs.hardware.pool import NODE_POOL, NODESET, RACK, SLICES, PoolKind
from ..specs.hardware.prices import Prices
from ..specs.hardware.racks import MAX_RACKS, A4xMaxNodePoolArgs, NcclArgs
from ..specs.hardware.tpu import TpuSliceArgs
from ..specs.platform import KmsKey, Labels, ServiceAccounts
from ..specs.site import Zone
from ..specs.slurm.settings import SlurmArgs
from ..specs.work.service_settings import Tls
from ..specs.work.workloads import Workloads

# Secrets are top-level keys, and never pass through a model: its errors and dumps would show them.
JOB_SECRETS = {key: to_snake(key) for key in ("hfToken", "wandbApiKey", "serveApiKey", "judgeApiKey")}
SECRET_KEYS = (*JOB_SECRETS, *RECEIVER_KEYS)


class Settings(Spec):
    zone: Zone = "us-east5-b"
    """The region follows from it. A zone not known to have the stack's TPUs draws a warning. Default: `gcp:zone`,
    or else `us-east5-b`."""
    protect: bool = False
    """Have destroy refuse to delete the cluster or let go of the buckets."""
    max_hourly_usd: Positive | None = None
    """Fail the preview if the stack can cost more than this at full size, or has a pool with no price."""
    prices: Prices = Prices()
    """Your own hourly prices, in place of list prices and for what has none."""
    budget: BudgetArgs | None = None
    """A Cloud Billing budget that alerts by email."""
    parked: bool = False
    """Take every TPU and GPU to zero, and start no launch. Data and state are kept, and a reservation still bills."""
    launch_on_up: bool = False
    """Have `pulumi up` start the launcher, whenever the deployment has changed."""
    wait_for_launch: bool = False
    """Have `pulumi up` wait for that launch, up to 48 hours, and fail if it does."""
    access: Access = Access()
    """Who else may use the stack. Each gets the project's Kubernetes Engine Cluster Viewer role, which shows every
    cluster's settings and nothing inside one."""
    labels: Labels = {}
    """Labels for [every resource and pod](platform.md#labels) that takes them."""
    kms_key: KmsKey | None = None
    """The full name of a Cloud KMS key in the stack's region, for [every disk, bucket, registry and secret
    store](platform.md#a-customer-managed-key). Adding it replaces the node pools."""
    service_accounts: ServiceAccounts = ServiceAccounts()
    """[Ready-made accounts](platform.md#without-the-right-to-grant), in place of those that the stack would create."""
    grants: bool | None = None
    """Make the IAM grants on the project, the key, and other people's buckets and accounts. If false, `plan` prints
    them as commands. Default: true, unless `serviceAccounts` names one."""
    enable_apis: bool = True
    """Switch on the APIs that the stack uses. If false, `plan` prints the command."""
    images: ReadyMadeImages = ReadyMadeImages()
    """[Ready-made images](platform.md#without-the-right-to-build) for GKE, which are then not built."""
    patches: Annotated[tuple[Patch, ...], Field(max_length=50)] = ()
    """[Changes to planned resources and pod templates](platform.md#patches), applied in order."""
    cluster: ClusterSettings | None = None
    """The GKE cluster. Implied by any pool, by monitoring, and by workloads that do not run on Slurm."""
    buckets: dict[str, GcsBucketArgs] = Field(default={}, max_length=50)
    """Buckets, by name. Jobs may read them all, and write those that are not `readOnly`. Default: one, `data`, if there
    are workloads, and `training` and `checkpoints`, both hierarchical, if there is a rack. These are also added if all
    the buckets listed are `readOnly`."""
    tpu_slices: dict[str, TpuSliceArgs] = Field(default={}, max_length=256)
    """Pools of TPU slices, by name."""
    a4x_max_pools: dict[str, A4xMaxNodePoolArgs] = Field(default={}, max_length=MAX_RACKS, alias="a4xMaxPools")
    """A4X Max racks, by a name of up to 20 characters."""
    node_pools: dict[str, GkeNodePoolArgs] = Field(default={}, max_length=256)
    """CPU and GPU pools, by name."""
    ray_cluster: RayClusterArgs | None = None
    """A Ray cluster that stands for as long as the stack does, over any of its pools."""
    nccl: NcclArgs = NcclArgs()
    """How `sliceyard launch STACK nccl` tests a rack."""
    slurm: SlurmArgs | None = None
    """A Slurm cluster on Compute Engine."""
    machine_configs: MachineConfigs = MachineConfigs()
    """Machine facts for every pool and nodeset, as a map or as a JSON string. An entry in `slurm.machineConfigs`
    wins."""
    monitoring: MonitoringStackArgs | None = None
    """Prometheus, alerts and Grafana, in the cluster."""
    workloads: Workloads | None = None
    """The jobs. A stage runs if its section is present."""

    @property
    def tls(self) -> Tls | None:
        return self.workloads and self.workloads.tls

    @property
    def pool_sections(self) -> dict[PoolKind, Mapping[str, Any]]:
        """Return the settings of each kind's pools, by name."""
        nodesets = self.slurm.nodesets if self.slurm else {}
        return {SLICES: self.tpu_slices, RACK: self.a4x_max_pools, NODE_POOL: self.node_pools, NODESET: nodesets}

    def with_pool_sections(self, sections: Mapping[PoolKind, Mapping[str, Any]]) -> "Settings":
        slurm = self.slurm and self.slurm.model_copy(update={"nodesets": sections[NODESET]})
        on_gke = {"tpu_slices": sections[SLICES], "a4x_max_pools": sections[RACK], "node_pools": sections[NODE_POOL]}
        return self.model_copy(update={**on_gke, "slurm": slurm})

    @property
    def all_machine_configs(self) -> MachineConfigs:
        return self.slurm.machine_configs.over(self.machine_configs) if self.slurm else self.machine_configs
