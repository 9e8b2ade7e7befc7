"""Asks Google Cloud whether a stack can work there, before anything is spent. It changes nothing."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from google.api_core import exceptions
from google.cloud import compute_v1, container_v1, service_usage_v1

from ..launch import google
from ..launch.inputs import resolve_dataset
from ..launch.model_copy import check_model
from ..specs.cloud.existing import ClusterSettings
from ..specs.deployment import Deployment
from ..specs.errors import InputError, WorkError
from ..specs.hardware import racks
from ..specs.hardware.capacity import Reserved
from ..specs.hardware.quotas import Needs
from ..specs.outline import Outline
from ..specs.slurm.settings import SlurmArgs
from ..specs.versions import is_below
from ..specs.work.settings import source_kind
from . import networks
from .buckets import bucket_problems
from .capacity import reservation_problems
from .cluster import find_cluster, running_version_problems
from .existing import Visit
from .findings import Finding, Trouble, run_check
from .leftovers import leftovers
from .org_policies import policy_problems
from .permissions import role_problems
from .quotas import offers_without_quota, shortages

# The first versions with the options `replace_with` and, for a Slurm cluster's own image, `replacement_trigger`.
_LEAST_PULUMI, _LEAST_FOR_OWN_IMAGE = "3.207", "3.208"
_TOOLS = {
    "pulumi": "see https://www.pulumi.com/docs/install/",
    "gcloud": "see https://cloud.google.com/sdk/docs/install",
    "gke-gcloud-auth-plugin": "run: gcloud components install gke-gcloud-auth-plugin",
}
_ALLOWLIST = (
    "Google lets only allowlisted projects use A4X Max, and no API says whether yours is one. Ask your account team "
    "to add it, for the zone of your reservation. Until then the machine type or the RDMA network's profile may be "
    "reported as missing"
)
_NEEDED_HERE = ("container", "compute")


def examine(
    outline: Outline, args: ClusterSettings | None, slurm: SlurmArgs | None = None, needs: Needs | None = None
) -> Iterator[Finding]:
    """Yield the findings of each check. Skip the checks whose prerequisites were found missing."""
    deployment, site = outline.deployment, outline.deployment.site
    least = _LEAST_FOR_OWN_IMAGE if slurm and slurm.may_hide_image else _LEAST_PULUMI
    yield from run_check("tools", lambda: _tool_problems(least, has_gke=args is not None))
    if deployment.racks:
        yield Finding("A4X Max allowlist", "unknown", _ALLOWLIST)
    if deployment.workloads and deployment.workloads.uses_model:
        yield from run_check("model and data", lambda: _input_problems(deployment))
    try:
        google.access_token()
        yield Finding("credentials", "ok")
        disabled = [api for api in _disabled_apis(site.project) if args or api != "container"]
    except WorkError as error:
        yield Finding("credentials" if google.LOGIN in str(error) else "APIs", "failed", str(error))
        return
    yield from run_check("roles", lambda: role_problems(outline))
    yield from run_check("organization policies", lambda: policy_problems(outline))
    attached = {it["options"].get("id") for it in outline.resources}
    for key, bucket in ((key, it) for key, it in deployment.buckets.items() if it.name in attached):
        holds_runs = bool(deployment.workloads and deployment.workloads.bucket == key)
        yield from run_check(f"bucket {key}", functools.partial(bucket_problems, site, bucket, holds_runs=holds_runs))
    if disabled:
        message = "`pulumi up` switches these on, but the remaining checks need them now"
        status, message = ("unknown", message) if site.enable_apis else ("failed", "enableApis is false, so run")
        yield Finding("APIs", status, f"{message}: {_enable_command(site.project, disabled)}")
        return
    yield Finding("APIs", "ok")
    if needs:
        yield from run_check("quotas", lambda: shortages(site, needs))
    if deployment.stages_that_fall_back:
        yield from run_check("offers", lambda: offers_without_quota(deployment))
    if slurm:
        yield from run_check("Slurm images", lambda: _image_problems(site.project, slurm))
    if slurm and slurm.network:
        network, _ = slurm.network.paths_at(site)
        yield from run_check("Slurm's NAT", lambda: networks.nat_problems(site, network))
    if args:
        yield from _examine_gke(outline, args)


def _examine_existing(outline: Outline, args: ClusterSettings) -> Iterator[Finding]:
    try:
        visit = Visit(outline.deployment.site, args)
    except InputError as error:
        yield Finding("existing cluster", "failed", error.problems[0].message)
    else:
        yield from visit.examine(outline)


def _examine_gke(outline: Outline, args: ClusterSettings) -> Iterator[Finding]:
    deployment, site = outline.deployment, outline.deployment.site
    cluster, place = find_cluster(site, args), f"--location {args.location_at(site)} --project {site.project}"
    if args.existing:
        yield from _examine_existing(outline, args)
    elif cluster is None:
        yield from run_check("GKE version", lambda: _version_problems(deployment, args))
    else:
        yield from run_check("GKE version", lambda: running_version_problems(deployment, cluster, place))
    if network := args.network:
        node_pools, is_new = outline.inputs_of("NodePool"), cluster is None
        yield from run_check(
            "subnetwork", lambda: networks.subnetwork_problems(site, network, node_pools, is_new=is_new)
        )
        yield from run_check("NAT", lambda: networks.nat_problems(site, network.paths_at(site)[0]))
    yield from run_check("machine types", lambda: _machine_problems(deployment, args))
    offers = (it for pool in deployment.all_pools.values() for it in pool.by_offer)
    pools = [pool for pool in offers if isinstance(pool.capacity, Reserved)]
    for pool in pools:
        beside = [it for it in pools if it.offer.site_in(site) == pool.offer.site_in(site)]
        problems = functools.partial(
            reservation_problems, pool.offer.site_in(site), args.gke_name_at(site), pool, beside
        )
        yield from run_check(f"capacity for {pool.offer.name}", problems)
    # A shared cluster outlasts the stack, whose pools then show whether it has been destroyed.
    has_pools = cluster is not None and any(site.owns(it.config.resource_labels) for it in cluster.node_pools)
    if cluster is None or (args.existing and args.has_system_pool and not has_pools):
        yield from run_check("leftovers", lambda: leftovers(site, args.name_at(site)))


def _tool_problems(least: str, *, has_gke: bool) -> Iterator[str]:
    for tool, fix in _TOOLS.items():
        if not shutil.which(tool) and (has_gke or not tool.startswith("gke-")):
            yield f"{tool} is not on PATH; {fix}"
    if pulumi := shutil.which("pulumi"):
        env = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
        version = subprocess.run([pulumi, "version"], capture_output=True, text=True, env=env).stdout.strip()
        if not (release := re.search(r"\d+(\.\d+)+", version)) or is_below(release[0], least):
            yield f"pulumi is {version}, and {least} or later is needed; {_TOOLS['pulumi']}"


def _input_problems(deployment: Deployment) -> Iterator[str]:
    """Raise if the model or the data is unusable. Read buckets as the user: `pulumi up` grants the stack's access."""
    workloads = deployment.workloads
    assert workloads
    check_model(deployment)
    for args in (it for it in workloads.sources.values() if source_kind(it.source) != "local"):
        resolve_dataset(args)
    yield from ()


def _enable_command(project: str, apis: list[str]) -> str:
    return f"gcloud services enable {' '.join(f'{api}.googleapis.com' for api in apis)} --project {project}"


def _disabled_apis(project: str) -> list[str]:
    usage = google.client(service_usage_v1.ServiceUsageClient, "serviceusage")
    request = {"parent": f"projects/{project}", "filter": "state:ENABLED", "page_size": 200}
    # `pulumi up` switches every other API on through this one.
    fix = f"check its id and your role in it, or run `{_enable_command(project, ['serviceusage'])}`"
    with google.explaining(f"Listing the APIs of project {project} ({fix})"):
        enabled = {service.name.rpartition("/")[2] for service in usage.list_services(request, **google.RETRYING)}
    return [api for api in _NEEDED_HERE if f"{api}.googleapis.com" not in enabled]


def _version_problems(deployment: Deployment, args: ClusterSettings) -> Iterator[str]:
    site, gke = deployment.site, google.client(container_v1.ClusterManagerClient, "container")
    location = f"projects/{site.project}/locations/{args.location_at(site)}"
    config = gke.get_server_config(name=location, **google.RETRYING)
    offered = [v for c in config.channels if c.channel.name == args.release_channel.upper() for v in c.valid_versions]
    if not any(it == args.version or it.startswith((f"{args.version}.", f"{args.version}-")) for it in offered):
        minors = ", ".join(dict.fromkeys(".".join(version.split(".")[:2]) for version in offered))
        yield f"the {args.release_channel} channel lacks {args.version}; set cluster.version to one of {minors}"


def _image_problems(project: str, slurm: SlurmArgs) -> Iterator[Trouble]:
    for image in dict.fromkeys([slurm.image, *filter(None, (it.image for it in slurm.nodesets.values()))]):
        if (found := _find_image(project, image)) is None:
            yield f"{image} does not exist, or you may not use it; set `image` to another"
        elif (state := found.deprecated.state) in ("DEPRECATED", "OBSOLETE", "DELETED"):
            status = "warning" if state == "DEPRECATED" else "failed"
            yield status, f"{image} is {state.lower()}; set `image` to another"


def _find_image(project: str, image: str) -> compute_v1.Image | None:
    """Return the image or the family's newest, or None if neither is found. A short name may stand for either."""
    *way, name = image.removeprefix("projects/").split("/")
    owner = way[0] if way and way[0] not in ("global", "family") else project
    images = google.client(compute_v1.ImagesClient, "compute")
    with contextlib.suppress(exceptions.NotFound, exceptions.Forbidden):
        if "family" not in way:
            return images.get(project=owner, image=name, **google.RETRYING)
    with contextlib.suppress(exceptions.NotFound, exceptions.Forbidden):
        return images.get_from_family(project=owner, family=name, **google.RETRYING)
    return None


def _machine_problems(deployment: Deployment, args: ClusterSettings) -> Iterator[str]:
    site, machines = deployment.site, google.client(compute_v1.MachineTypesClient, "compute")
    offers = (it for pool in deployment.all_pools.values() if not pool.kind.on_slurm for it in pool.by_offer)
    places = [(args.system_pool.machine_type, args.home_at(site).zone)] * args.has_system_pool
    places += ((it.machine.type, it.offer.site_in(site).zone) for it in offers)
    for machine, zone in dict.fromkeys(it for it in places if "custom-" not in it[0]):
        try:
            machines.get(project=site.project, zone=zone, machine_type=machine, **google.RETRYING)
        except exceptions.NotFound:
            request = {"project": site.project, "filter": f'name = "{machine}"'}
            found = machines.aggregated_list(request, **google.RETRYING)
            zones = sorted(scope.removeprefix("zones/") for scope, listed in found if listed.machine_types)
            fix = "the project may not be on its allowlist" if machine == racks.MACHINE_TYPE else "check its spelling"
            yield f"{zone} has no {machine}; " + (f"set zone to one of {', '.join(zones[:12])}" if zones else fix)
