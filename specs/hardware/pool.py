"""One view of every kind of pool, and a stage's claim on one. Costs, fit, pods and the commands read only these."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ..base import Spec, listed
from ..names import GKE_NAME_LIMIT, check_label, check_length
from .capacity import Capacity
from .chips import Chip, Shape, chip_of
from .machines import Machine
from .offers import Capacities, Offer

POOL_LABEL, NODE_POOL_LABEL = "sliceyard-pool", "cloud.google.com/gke-nodepool"
SYSTEM_POOL = "system"
GPU = "nvidia.com/gpu"
_FLEX_START_LABEL = "cloud.google.com/gke-flex-start"

KindName = Literal["service", "tpuSlice", "rack", "nodePool", "nodeset"]


class PoolKind(NamedTuple):
    name: KindName
    section: str = ""
    """The section of a stack's file that lists such pools."""
    size_key: str = "nodeCount"
    capacity_key: str = "capacity"
    group_name: str = ""
    """The name of a stage's Ray worker group."""
    on_slurm: bool = False
    autoscales: bool = False
    """Whether GKE adds and removes its nodes."""
    has_fabric: bool = False
    """Whether its nodes form one NVLink domain, which one Ray cluster takes whole."""


SLICES = PoolKind("tpuSlice", "tpuSlices", "maxSlices", group_name="tpu", autoscales=True)
RACK = PoolKind("rack", "a4xMaxPools", capacity_key="reservation", group_name="gpu", has_fabric=True)
NODE_POOL = PoolKind("nodePool", "nodePools", "maxNodes", group_name="nodes", autoscales=True)
NODESET = PoolKind("nodeset", "slurm.nodesets", on_slurm=True)
POOL_KINDS = (SLICES, RACK, NODE_POOL, NODESET)
# The machines that run a cluster itself. They cost money and quota, and no stage names them.
GKE_SERVICE, SLURM_SERVICE = PoolKind("service"), PoolKind("service", on_slurm=True)


class Placement(NamedTuple):
    """The scheduling settings with which a Ray pod takes one node of a pool."""

    selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str]]
    requests: Mapping[str, str]
    env: Mapping[str, str] = {}
    ray_cpus: int | None = None
    """If set, the pod has no CPU limit, and Ray is told of this many CPUs."""

    def on(self, offer: Offer) -> "Placement":
        """Return the same placement on another offer of its pool."""
        kept = {label: value for label, value in self.selector.items() if label != _FLEX_START_LABEL}
        return self._replace(selector=kept | selector_of(offer.name, offer.capacity))


class Pool(NamedTuple):
    """Any pool, counted in units: TPU slices, or else nodes. It is derived from settings, and never stored."""

    name: str
    kind: PoolKind
    machine: Machine
    least: int
    most: int
    capacity: Capacity = "onDemand"
    shape: Shape | None = None
    """The shape of each TPU slice, or None in any other pool."""
    disks: tuple[tuple[str, int], ...] = ()
    """The type and the size in GB of each host's disks, the boot disk first. Empty if they are not known."""
    placement: Placement | None = None
    """The placement of its Ray workers, or None on Slurm."""
    held: int = 0
    """The number of units that the standing Ray cluster keeps even when idle."""
    offers: tuple[Offer, ...] = ()
    """Its offers, if it has several or a zone of its own. `capacity` and `placement` are those of the first."""

    @property
    def offer(self) -> Offer:
        """Return its first offer."""
        return self.offers[0] if self.offers else Offer(name=self.name, capacity=self.capacity)

    @property
    def by_offer(self) -> "list[Pool]":
        """List the pool as each of its offers has it. Only the first keeps machines while it is idle."""
        return [
            self._replace(
                capacity=offer.capacity,
                offers=(offer,),
                placement=self.placement and self.placement.on(offer),
                least=0 if place else self.least,
                held=0 if place else self.held,
            )
            for place, offer in enumerate(self.offers)
        ] or [self]

    @property
    def setting(self) -> str:
        return f"{self.kind.section}.{self.name[:80]}"

    @property
    def chip(self) -> Chip | None:
        return chip_of(self.machine)

    @property
    def runs_vllm(self) -> bool:
        """Return whether a service here is vLLM. Its GPU build is x86, and needs a newer driver than Slurm's image."""
        return bool(self.chip and self.chip.runs_vllm and self.kind.autoscales and not self.machine.is_arm)

    @property
    def unit(self) -> str:
        return "slice" if self.shape else "node"

    @property
    def hosts_per_unit(self) -> int:
        return self.shape.hosts if self.shape else 1

    @property
    def free(self) -> int:
        """Return the number of units that stages can use."""
        return 0 if self.held and self.kind.has_fabric else max(0, self.most - self.held)

    @property
    def node_pools(self) -> list[str]:
        """List the node pools of all its offers in GKE, which wants one for each multi-host slice."""
        names = [] if self.kind.on_slurm else [offer.name for offer in self.offers] or [self.name]
        return [f"{name}-{n}" for name in names for n in range(self.most)] if self.hosts_per_unit > 1 else names

    def claim_all(self) -> "Claim":
        return Claim(self, self.free, self.free)

    def claim_growing(self) -> "Claim":
        """Return a claim that starts at the pool's minimum, or at one unit, and can grow to all that is free."""
        most = min(1, self.free) if self.shape and self.shape.is_split_host else self.free
        return Claim(self, min(max(1, self.least), most), most)


class Claim(NamedTuple):
    """The fewest and the most units of a pool that a stage takes."""

    pool: Pool
    least: int
    most: int


class Hosts(Spec):
    """A pool that has no TPU slices, as a job's file stores it. A job takes all of its machines."""

    name: str
    count: int
    gpus_per_host: int
    """If 0, the job runs on CPUs."""
    gpu_gib: float | None = None
    """The memory of one GPU that JAX can use, if it is known."""
    gpu_tflops: float | None = None
    runs_vllm: bool | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, self.gpus_per_host

    @property
    def units(self) -> int:
        return self.count

    def without(self, units: int) -> "Hosts":
        return self.model_copy(update={"count": self.count - units})


def check_pool_name(name: str, node_pools: Sequence[str] = ()) -> None:
    """Raise ValueError if GKE would refuse a pool's name, or the longest of its node pools' names."""
    check_label(name)
    check_length(max([name, *node_pools], key=len), "node pool", GKE_NAME_LIMIT)
    if name in (SYSTEM_POOL, "default-pool"):
        raise ValueError(f"'{name}' is the name of the cluster's own node pool; choose another")


def tolerating(*keys: str) -> list[dict[str, str]]:
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]


def selector_of(name: str, capacity: Capacity) -> dict[str, str]:
    """Return the node selector labels that every kind of pool has."""
    return {**({_FLEX_START_LABEL: "true"} if capacity == "flexStart" else {}), POOL_LABEL: name}


def check_least(least: int, capacity: Capacities | None) -> int:
    if least and listed(capacity)[:1] == ("flexStart",):
        raise ValueError(f"flexStart machines come only when work waits, so it must be 0; got {least}")
    return least


def check_most(most: int | None, least: int, least_key: str) -> int | None:
    if most is not None and most < least:
        raise ValueError(f"{most} is below {least_key} ({least}); raise it, or lower {least_key}")
    return most
