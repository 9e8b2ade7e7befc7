"""The stages of a deployment, each with the key that its results are kept under."""

from collections.abc import Mapping
from typing import Any

from ..specs.deployment import Deployment
from ..specs.work.jobs import API_KEY_ENV, Backend, Dataset, Model
from ..specs.work.stages import Planner, Stage
from .images import ray_version


def plan_stages(
    deployment: Deployment,
    model: Model | None,
    datasets: Mapping[str, Dataset],
    backend: Backend,
    address: tuple[str, int],
    **inputs: Any,
) -> list[Stage]:
    """Return the stages in order. `inputs` are further fields of `Planner`, which `inputs.pinned_stages` looks up."""
    workloads, root = deployment.workloads, deployment.storage
    assert workloads and root, "a deployment with workloads has storage"
    running_as = [deployment.code_hash, deployment.images, API_KEY_ENV in deployment.job_secrets]
    running_as += [deployment.site.user_labels] if deployment.site.user_labels else []
    running_as += [it.merge for it in deployment.pod_patches or () if it.shapes_the_service]
    mounts = {bucket.url: bucket.mount_path for bucket in deployment.buckets.values()}
    pools, inputs = deployment.job_pools, inputs | {"served": deployment.served_file}
    planner = Planner(root, pools, backend, address, running_as, mounts, ray_version, model, datasets, **inputs)
    for name in workloads.stages:
        planner.add(name, workloads.kinds[name], workloads.declared[name])
    return list(planner.stages.values())
