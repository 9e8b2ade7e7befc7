"""The `deployment` stack output: all that the launcher knows. It holds no credentials."""

from typing import Literal

from pydantic import ValidationError

from .base import Spec, listed
from .cloud.bucket import Bucket
from .cloud.cluster import ClusterFacts
from .cloud.monitoring import Monitoring
from .cloud.patches import PodPatch
from .errors import InputError, WorkError
from .hardware.node_pool import NodePool
from .hardware.pool import Hosts, Pool
from .hardware.racks import Rack
from .hardware.tpu import TpuPool
from .site import Site
from .slurm.settings import Slurm
from .work.jobs import JobPool, url_in_cluster
from .work.service_settings import Tls
from .work.traffic import served_file
from .work.workloads import Workloads


class StandingCluster(Spec):
    address: str
    """The address of its dashboard and Jobs API, inside the cluster."""
    held: dict[str, int]
    """The number of nodes or slices of each pool that it keeps even when idle."""


class Deployment(Spec):
    version: Literal[1] = 1
    site: Site
    cluster: ClusterFacts | None = None
    pools: dict[str, TpuPool] = {}
    racks: dict[str, Rack] = {}
    node_pools: dict[str, NodePool] = {}
    ray_cluster: StandingCluster | None = None
    slurm: Slurm | None = None
    buckets: dict[str, Bucket] = {}
    monitoring: Monitoring | None = None
    workloads: Workloads | None = None
    """The `workloads` section, with each stage's pool and the bucket filled in."""
    storage: str | None = None
    """The URL or folder under which runs are kept."""
    code_hash: str
    """A hash of the code that the jobs run. Local data and models are in the bucket, under hashes of their own."""
    images: dict[str, str] = {}
    """The container images that the stages need, by the names of their lock files."""
    ready_made_images: dict[str, str] | None = None
    """The images that the stack names, which are never built."""
    build_account: str | None = None
    """The account that builds the other images, if there are any."""
    pod_patches: tuple[PodPatch, ...] | None = None
    model_url: str | None = None
    """The OpenAI base URL for applications. It stays the same from one model to the next."""
    parked: bool | None = None
    """Whether the stack is parked: its pools with accelerators then have no machines, whatever their sizes say."""

    @property
    def runs_on_slurm(self) -> bool:
        return bool(self.slurm and self.slurm.runs_workloads)

    @property
    def all_pools(self) -> dict[str, Pool]:
        held, nodesets = self.ray_cluster.held if self.ray_cluster else {}, self.slurm.nodesets if self.slurm else {}
        described = {**self.pools, **self.racks, **self.node_pools, **nodesets}
        return {name: it.as_pool()._replace(held=held.get(name, 0)) for name, it in described.items()}

    @property
    def stage_pools(self) -> dict[str, Pool]:
        """Return the pools that a stage can name: the nodesets, or else those on GKE."""
        return {name: pool for name, pool in self.all_pools.items() if pool.kind.on_slurm == self.runs_on_slurm}

    @property
    def job_pools(self) -> dict[str, JobPool]:
        """Return the stage pools as a job's file stores them, less what the standing Ray cluster keeps."""
        return {
            name: self.pools[name].without(pool.held).model_copy(update={"offers": None})
            if pool.shape
            else _hosts(pool)
            for name, pool in self.stage_pools.items()
            if pool.most
        }

    def offers_for(self, settings: object) -> list[Pool]:
        """List the offers that a stage with these settings may run on, best first, each as a pool."""
        pools, names = self.stage_pools, listed(getattr(settings, "pool", None))
        return [it for name in names if name in pools and pools[name].most for it in pools[name].by_offer]

    @property
    def stages_that_fall_back(self) -> list[str]:
        workloads = self.workloads or Workloads()
        return [stage for stage in workloads.stages if len(self.offers_for(workloads.declared[stage])) > 1]

    @property
    def job_secrets(self) -> set[str]:
        """Return the names of the environment variables in which the jobs get secrets."""
        return {*(self.cluster.secret_env if self.cluster else ()), *(self.slurm.secret_env if self.slurm else ())}

    def other_buckets(self, workloads: Workloads | None) -> list[str]:
        """Return the buckets that these workloads read, and that are not the stack's own."""
        own = {bucket.name for bucket in self.buckets.values()}
        return [name for name in workloads.source_buckets if name not in own] if workloads else []

    @property
    def url_for_jobs(self) -> str | None:
        """Return the model's URL inside the cluster if `model_url` has a name that pods may not know, or else None."""
        return url_in_cluster(self.cluster.namespace) if self.cluster and self.tls else None

    @property
    def tls(self) -> Tls | None:
        return self.workloads and self.workloads.tls

    @property
    def served_file(self) -> str:
        return served_file(str(self.storage), self.site.slug)

    @property
    def runs_bucket(self) -> Bucket:
        assert self.workloads and self.workloads.bucket, "only a deployment with workloads has one"
        return self.buckets[self.workloads.bucket]


def _hosts(pool: Pool) -> Hosts:
    gib, tflops = (pool.chip.usable_gib, pool.chip.peak_tflops) if pool.chip else (None, None)
    sizes = {"count": pool.free, "gpus_per_host": pool.machine.gpu_count}
    return Hosts(name=pool.name, **sizes, gpu_gib=gib or None, gpu_tflops=tflops, runs_vllm=pool.runs_vllm or None)


def refuse_if_parked(parked: bool | None, site: Site) -> None:
    """Raise InputError if the stack is parked. The message gives the command to unpark it."""
    if parked:
        fix = f"pulumi config set sliceyard:parked false -s {site.stack} && pulumi up -s {site.stack}"
        message = f"the stack is parked, so nothing is launched; bring it back with: {fix}"
        raise InputError.at("sliceyard:parked", message)


def read_deployment(text: str) -> Deployment:
    """Parse a stack's `deployment` output. Raise WorkError if it is invalid, as when a newer release wrote it."""
    try:
        return Deployment.model_validate_json(text)
    except ValidationError:
        raise WorkError("The stack was deployed by a newer sliceyard than this one. Upgrade it.") from None
