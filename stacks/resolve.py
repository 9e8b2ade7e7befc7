"""Turns the engine's map of strings into a checked stack. Every problem is found before any resource exists."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..specs.cloud.bucket import GcsBucketArgs
from ..specs.cloud.cluster import LAUNCH_VERSION
from ..specs.cloud.existing import ClusterSettings, Survey
from ..specs.cloud.ray_cluster import RayClusterArgs
from ..specs.errors import Problem, refuse
from ..specs.hardware.cost import Cost
from ..specs.hardware.machines import from_table
from ..specs.hardware.pool import RACK, Pool
from ..specs.platform import key_problem
from ..specs.site import Site
from ..specs.versions import is_gke_below
from ..specs.work.memory import Need
from ..specs.work.workloads import Workloads
from . import parking
from .checks import alerts, fallback, machines, racks, serving, standing
from .checks import platform as platform_checks
from .checks import pools as pool_checks
from .checks import slurm as slurm_checks
from .checks.cost import estimate
from .checks.fit import check_fit
from .keys import PREFIX, Keys
from .pools import fleet_of, pools_of
from .settings import SECRET_KEYS, Settings
from .stack_file import PROJECT, StackConfig, find_stack, read_stack
from .stages import StageResolver
from .validation import past_limits, section, validate

PLACEHOLDER_PROJECT = "placeholder-project"


class Stack(NamedTuple):
    """Settings with all that they imply filled in. It holds the names of secrets, never their values."""

    site: Site
    settings: Settings
    secrets: frozenset[str]
    fleet: list[Pool]
    """Every pool that bills when the stack is not parked."""
    cost: Cost
    warnings: list[str]
    runs_on_slurm: bool = False
    """Whether the stages run on Slurm instead of GKE."""
    needs: tuple[Need, ...] = ()
    """The memory that each stage needs, if the model's shape is known."""
    project_name: str = PROJECT
    """The Pulumi project's name, which is in every URN."""
    file: Path | None = None
    """The stack's file. Under `pulumi up` the engine has read it, and this is None."""
    project_file: Path | None = None
    keys: Mapping[str, str] = {}
    """The full key of each setting and secret that is set, by its name. Its prefix may be the project's name."""
    left_out: tuple[str, ...] = ()
    """The entries of `warnings` that name the ignored files of a job's folder."""
    survey: Survey = Survey()
    """What the preview has found out about an existing cluster."""


def resolve(config: StackConfig, *, offline: bool = False) -> Stack:
    """Return the checked stack. `offline` lets the Google Cloud project be absent, for a plan or a rehearsal."""
    return _Resolver(config).resolve(offline)


def load(stack: str, *, offline: bool = False) -> Stack:
    """Read a stack, given its name or the path of its file, and return it checked."""
    return resolve(read_stack(find_stack(stack)), offline=offline)


class _Resolver:
    def __init__(self, config: StackConfig) -> None:
        self.config = config
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.left_out: list[str] = []
        self.keys = Keys(config)
        self.raw = self.keys.raw
        self.on_slurm = slurm_checks.runs_workloads(self.raw)

    def resolve(self, offline: bool) -> Stack:
        refuse(map(self.keys.as_written, past_limits(Settings, self.raw, PREFIX)))
        settings, problems = validate(Settings, self.raw, PREFIX)
        self.problems += map(racks.reword, map(_mention_secret_keys, problems))
        site = self._with_rules(self._site(settings, offline), settings)
        if not any(problem.where == f"{PREFIX}zone" for problem in problems):
            self.keys.check_place(site)
        settings = self._with_implied(settings)
        self._check_buckets(settings, site)
        self._check_place(settings, site)
        self._check_pools(settings, site)
        filled = {"ray_cluster": self._ray_cluster(settings), "workloads": self._workloads(settings)}
        settings = settings.model_copy(update=filled)
        pools = pools_of(settings)
        needs = self._check_machines(settings, site, {pool.name: pool for pool in pools}, offline)
        self._report(slurm_checks.problems(settings, self.raw, site, self.on_slurm))
        cost, problems, warnings = estimate(settings, site, fleet := fleet_of(settings, pools))
        self.problems += problems
        self.warnings += warnings
        self._check_launch(settings)
        self._report(serving.problems(settings))
        self._check_access(settings)
        self.warnings += platform_checks.warnings(settings, site, self.on_slurm, self.keys.secrets)
        self._report(alerts.problems(settings, self.keys.secrets))
        self.warnings += alerts.warnings(settings, self.keys.secrets)
        self._refuse_any_problems()
        config = self.config
        return Stack(
            site,
            settings,
            frozenset(self.keys.secrets),
            fleet,
            cost,
            [*map(str, config.doubts), *self.keys.warnings, *self.warnings, *self.left_out],
            self.on_slurm,
            needs,
            project_name=config.project_name,
            file=config.file,
            project_file=config.project_file,
            keys=self.keys.written,
            left_out=tuple(self.left_out),
        )

    def _refuse_any_problems(self) -> None:
        """Raise InputError if there are problems. Doubts about the file come last, since they may be the cause."""
        explained = {problem.where for problem in self.keys.problems}
        problems = [*self.keys.problems, *(it for it in self.problems if it.where not in explained)]
        refuse([*map(self.keys.as_written, problems), *self.config.doubts] if problems else [])

    def _problem(self, path: str, message: str) -> None:
        self.problems.append(Problem(PREFIX + path, message))

    def _report(self, problems: Iterable[tuple[str, str]]) -> None:
        """Record problems whose paths lack the prefix."""
        self.problems += (Problem(PREFIX + path, message) for path, message in problems)

    def _with_implied(self, settings: Settings) -> Settings:
        """Return the settings with the cluster, the buckets and the machine facts that other sections imply."""
        implied: dict[str, Any] = {}
        has_pools = any(section for kind, section in settings.pool_sections.items() if not kind.on_slurm)
        if has_pools or settings.ray_cluster or settings.monitoring or (settings.workloads and not self.on_slurm):
            implied["cluster"] = settings.cluster or ClusterSettings()
        listed = settings.buckets
        if all(key in listed and listed[key].read_only for key in section(self.raw, "buckets")):
            added = {"runs" if "data" in listed else "data": GcsBucketArgs()} if self.raw.get("workloads") else {}
            implied["buckets"] = added | (racks.BUCKETS if self.raw.get("a4xMaxPools") else {}) | listed
        if settings.slurm:
            implied["slurm"] = settings.slurm.model_copy(update={"machine_configs": settings.all_machine_configs})
        return settings.model_copy(update=implied)

    def _site(self, settings: Settings, offline: bool) -> Site:
        site = Site(project=PLACEHOLDER_PROJECT, zone=settings.zone, stack=self.config.name)
        project = self.config.values.get("gcp:project")
        fix = f"`pulumi config set gcp:project PROJECT_ID -s {self.config.name}`"
        if not project and offline:
            self.warnings.append(f"gcp:project is not set, so '{PLACEHOLDER_PROJECT}' stands in; set it with {fix}")
        elif not project:
            self.problems.append(Problem("gcp:project", f"is required; set it with {fix}"))
        elif "gcp:project" not in self.config.secret_keys:
            try:
                return Site(project=project, zone=settings.zone, stack=self.config.name)
            except ValidationError as error:
                self.problems.append(Problem("gcp:project", str(error.errors()[0].get("ctx", {})["error"])))
        return site

    def _with_rules(self, site: Site, settings: Settings) -> Site:
        """Return the site with the settings that reach every component through it."""
        if problem := key_problem(settings.kms_key, site.region):
            self._problem("kmsKey", problem)
        rules = {name: getattr(settings, name) for name in ("kms_key", "service_accounts", "grants", "enable_apis")}
        owner = None if self.config.project_name == PROJECT else self.config.project_name
        return site.model_copy(update=rules | {"user_labels": settings.labels or None, "owner": owner})

    def _check_buckets(self, settings: Settings, site: Site) -> None:
        owners: dict[str, str] = {}
        for key, args in settings.buckets.items():
            try:
                name = args.describe(key, site).name
                if owners.setdefault(name, key) != key:
                    raise ValueError(f"gs://{name} is also buckets.{owners[name]}; list a bucket once")
            except ValueError as error:
                self._problem(f"buckets.{key}", str(error))

    def _check_place(self, settings: Settings, site: Site) -> None:
        for where, message in settings.cluster.problems_at(site) if settings.cluster else ():
            self._problem(f"cluster.{where}", message)
        for where, message in settings.slurm.problems_at(site) if settings.slurm else ():
            self._problem(f"slurm.{where}", message)
        if site.parent_zone != site.zone:
            limits = ", and it limits VMs without accelerators, such as Slurm's controller" if settings.slurm else ""
            self.warnings.append(f"{site.zone} is an AI zone: those must be switched on for the project{limits}")

    def _check_pools(self, settings: Settings, site: Site) -> None:
        self._report(pool_checks.problems(settings, self.raw, site, pools := pools_of(settings)))
        self._report(racks.problems(settings, section(self.raw, RACK.section), site))
        self.warnings += pool_checks.warnings(site, pools)
        if settings.a4x_max_pools and settings.cluster and (settings.cluster.network or settings.cluster.existing):
            self.warnings.append(racks.ON_EXISTING_NETWORK)

    def _check_machines(
        self, settings: Settings, site: Site, pools: dict[str, Pool], offline: bool
    ) -> tuple[Need, ...]:
        """Check machines, stages and fit, and return the stages' needs. `up` leaves machines to the Compute API."""
        found = machines.examine(settings, site, lambda _: from_table, pools)
        self.problems += (it for it in found.problems if offline or not it.where.endswith(machines.LOOKED_UP))
        self.warnings += found.warnings + (found.unchecked if offline else [])
        if settings.parked:  # Nothing runs, and a model that does not fit must not stand in the way.
            self.warnings += parking.warnings(settings, pools)
            return ()
        self.warnings += fallback.warnings(settings, pools)
        self.warnings += serving.warnings(settings, pools, self.keys.secrets)
        fit = check_fit(settings, pools, site.region)
        self.problems += fit.problems
        self.warnings += fit.warnings
        return tuple(fit.needs)

    def _ray_cluster(self, settings: Settings) -> RayClusterArgs | None:
        """Return the standing Ray cluster with its groups filled in, or None if there is none."""
        if not settings.ray_cluster:
            return None
        pools = {pool.name: pool for pool in pools_of(settings)}
        written = [name for kind, name in pool_checks.written(self.raw) if not kind.on_slurm]
        args, problems = standing.fill_ray_cluster(settings.ray_cluster, pools, written)
        self._report(problems)
        self.warnings += standing.ray_cluster_warnings(args, pools)
        return args

    def _workloads(self, settings: Settings) -> Workloads | None:
        stages = StageResolver(settings, self.raw, self.config.root, on_slurm=self.on_slurm)
        workloads = stages.resolve(is_valid=not any(it.where.startswith(f"{PREFIX}workloads") for it in self.problems))
        self._report(stages.problems)
        self.left_out = stages.left_out
        self.warnings += workloads.warnings() if workloads else ()
        return workloads

    def _check_launch(self, settings: Settings) -> None:
        if settings.launch_on_up and not self.raw.get("workloads"):
            self._problem("launchOnUp", "has nothing to launch; add `workloads`, or remove this")
        if settings.wait_for_launch and not settings.launch_on_up:
            self._problem("waitForLaunch", "has nothing to wait for; set launchOnUp too")
        has_tokens = (settings.workloads and not self.on_slurm) or standing.has_token(settings.ray_cluster)
        if has_tokens and settings.cluster and is_gke_below(settings.cluster.version, LAUNCH_VERSION):
            self._problem(
                "cluster.version",
                f"our Ray clusters need GKE {LAUNCH_VERSION}, the first whose KubeRay has token authentication; write "
                f'"{LAUNCH_VERSION}". That changes no running cluster, and `sliceyard doctor` checks its version',
            )

    def _check_access(self, settings: Settings) -> None:
        groups = [m for m in (*settings.access.operators, *settings.access.viewers) if m.startswith("group:")]
        if groups and settings.cluster and not (settings.cluster.security_group or settings.cluster.existing):
            message = f"GKE recognises {groups[0]} only through cluster.securityGroup; set that, or list its users"
            self._problem("access", message)


def _mention_secret_keys(problem: Problem) -> Problem:
    name = problem.where.removeprefix(PREFIX).rpartition(".")[2]
    if problem.message.startswith("unknown key") and (near := difflib.get_close_matches(name, SECRET_KEYS, n=1)):
        return Problem(problem.where, f"unknown key; did you mean '{PREFIX}{near[0]}', at the top level?")
    return problem
