"""A Slurm controller, a login node and a shared home, and all that they need in an empty project."""

import functools
import json
from pathlib import Path
from typing import Any

import pulumi
import pulumi_gcp as gcp

from ..specs.base import derive
from ..specs.cloud.bucket import GcsBucketArgs
from ..specs.errors import Problem, refuse
from ..specs.hardware.disks import balanced_disk
from ..specs.names import BUCKET_NAME_LIMIT, slug
from ..specs.site import Site
from ..specs.slurm.conf import CGROUP_CONF, CONTROLLER_PORT, slurm_conf
from ..specs.slurm.nodes import vm_problems
from ..specs.slurm.settings import SlurmClusterArgs, SlurmVmArgs, controller_name, login_name
from ._accounts import find_or_create_account, grant_on_account
from ._admin import ask_admin, grant_outside
from ._base import Component, by_variable
from ._machines import look_up_at
from ._outputs import once_created, require_plain, with_known
from ._slurm_home import create_home
from ._slurm_network import SlurmNetworks
from .bucket import GcsBucket

_AGENT = Path(__file__).with_name("slurm_agent")
_APIS = (
    "cloudresourcemanager",
    "compute",
    "iam",
    "iap",
    "logging",
    "monitoring",
    "oslogin",
    "secretmanager",
    "storage",
)
_READ_SECRET = "roles/secretmanager.secretAccessor"


class SlurmCluster(Component):
    """A Slurm controller, a login node and a shared home disk, with their network, accounts and `config` bucket.

    Add nodes with SlurmNodeset: each nodeset writes a record to the `config` bucket, which the controller watches.
    Jobs act as the IAM member `workload_member`. Grant it what they need.
    """

    def __init__(
        self,
        name: str,
        args: SlurmClusterArgs | None = None,
        *,
        site: Site,
        hf_token: pulumi.Input[str] | None = None,
        wandb_api_key: pulumi.Input[str] | None = None,
        serve_api_key: pulumi.Input[str] | None = None,
        judge_api_key: pulumi.Input[str] | None = None,
        protect: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """Launched stages get the token and the keys. Set `protect` to make Pulumi refuse to delete the home disk."""
        require_plain(name=name, protect=protect)
        self.args = args = args or SlurmClusterArgs()
        self.look_up = look_up_at(site, opts)
        problems = *vm_problems(args, self.look_up), *with_known(args).problems_at(with_known(site))
        refuse(Problem(f"{name}.{where}", message) for where, message in problems)
        super().__init__("SlurmCluster", name, opts)
        self.site = site
        self.name = args.name_at(site)

        self._enable(site, *_APIS)
        self.networks = SlurmNetworks(self.name, args.network, site, self._named, self._after_api("compute"))
        self.address = self._create_address()
        bucket_name = derive(lambda project: slug(f"{project}-{self.name}-config", BUCKET_NAME_LIMIT), site.project)
        bucket = GcsBucketArgs(name=bucket_name, disposable=True, versioning=False)
        self.config = GcsBucket(self._named("config"), bucket, site=site, opts=pulumi.ResourceOptions(parent=self))
        # The controller adds this secret's version, so the key stays out of Pulumi's state.
        self.key = self._create_secret("key")
        self.controller_account, controller_grants = self._create_account("ctl")
        self.node_account, self.node_grants = self._create_account("nodes")
        self.workload_member = self.node_account.member
        given = by_variable(hf_token, wandb_api_key, serve_api_key, judge_api_key)
        self.secrets = {env: self._store_secret(env, value) for env, value in given.items()}

        files = self._upload_files()
        home_opts = self._after_api("compute", protect=protect or None)
        key = self.key_for(site, "compute")
        self.home = create_home(self._named("home"), f"{self.name}-home", args, site, key, home_opts)
        needs = [*controller_grants, *self._grant_controller(), *files, *self.networks.for_nodes]
        disks = [{"source": self.home.id, "device_name": "home"}]
        self.controller = self._create_vm(
            "controller", args.controller, self.controller_account, needs, self.address.address, attached_disks=disks
        )
        self.login = self._create_vm(
            "login", args.login, self.node_account, [self.controller, *self.networks.for_login, *self.node_grants]
        )
        ssh = f"gcloud compute ssh {login_name(self.name)} --project {{}} --zone {site.zone} --tunnel-through-iap"
        self.login_command = once_created(derive(ssh.format, site.project), self.login)
        self.register_outputs({"loginCommand": self.login_command})

    def grant_login(self, label: str, member: pulumi.Input[str]) -> list[pulumi.CustomResource]:
        """Let an IAM member log in to the login node, without root, and submit jobs. Return the grants."""
        require_plain(label=label)
        on_login: Any = {"project": self.site.project, "zone": self.site.zone, "member": member}
        # Replacing a VM deletes its IAM policy, so these grants are replaced with it.
        opts = self._child(replace_with=[self.login])
        return [
            gcp.compute.InstanceIAMMember(
                self._named(f"{label}-login"),
                instance_name=self.login.name,
                role="roles/compute.osLogin",
                **on_login,
                opts=opts,
            ),
            gcp.iap.TunnelInstanceIAMMember(
                self._named(f"{label}-tunnel"),
                instance=self.login.name,
                role="roles/iap.tunnelResourceAccessor",
                **on_login,
                opts=opts,
            ),
            *grant_on_account(
                self._named(f"{label}-act-as-nodes"),
                self.node_account,
                "roles/iam.serviceAccountUser",
                member,
                self.site,
                self._child(),
            ),
            *self._grant_project(f"{label}-see-project", self._login_role, member),
        ]

    @functools.cached_property
    def _login_role(self) -> pulumi.Input[str]:
        """Return a role that reads the project, as `gcloud compute ssh` must. OS Login's role would open every VM."""
        return self._create_role("visitor", self.node_account, "compute.projects.get")

    def _create_role(self, purpose: str, account: gcp.serviceaccount.Account, *permissions: str) -> pulumi.Input[str]:
        """Create a custom role, or ask an administrator to, and return its full name."""
        if not self.site.makes_grants:
            role, project = f"slurm{purpose.title()}", self.site.project
            ask_admin("iam", "roles", "create", role, "--project", project, "--permissions", ",".join(permissions))
            return derive("projects/{}/roles/{}".format, project, role)
        return gcp.projects.IAMCustomRole(
            self._named(purpose),
            # A deleted role's id stays taken for weeks, and each new account has an id of its own.
            role_id=pulumi.Output.concat(f"slurm{purpose.title()}", account.unique_id),
            project=self.site.project,
            title=f"{self.name}: {purpose}",
            permissions=permissions,
            opts=self._child(),
        ).name

    def vm_metadata(self, role: str, record: dict[str, Any]) -> dict[str, pulumi.Input[str]]:
        """Return a VM's metadata. All VMs run one script, and read what differs, such as commands, from `record`."""
        record = record | {
            "role": role,
            "zone": self.site.zone,
            "port": CONTROLLER_PORT,
            "key": f"{self.name}-key",
        }
        return {
            # OS Login gives a user the same id on every VM.
            "enable-oslogin": "TRUE",
            "startup-script": (_AGENT / "startup.sh").read_text(),
            "sliceyard-bucket": self.config.bucket.name,
            "sliceyard-controller": self.address.address,
            "sliceyard-vm": derive(lambda it: json.dumps(record | {"project": it}, sort_keys=True), self.site.project),
        }

    def add_file(
        self, name: str, path: str, content: pulumi.Input[str | pulumi.Archive], opts: pulumi.ResourceOptions
    ) -> gcp.storage.BucketObject:
        """Create and return an object in the `config` bucket, which every VM can read."""
        # Use an asset, since the provider hides `content` from previews.
        source = pulumi.Output.from_input(content).apply(
            lambda it: pulumi.StringAsset(it) if isinstance(it, str) else it
        )
        # Deleting the old object after its replacement is written would delete the replacement.
        opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(delete_before_replace=True))
        return gcp.storage.BucketObject(name, bucket=self.config.bucket.name, name=path, source=source, opts=opts)

    def _after_api(self, api: str, **options: Any) -> pulumi.ResourceOptions:
        return self._child(depends_on=self._enable(self.site, api), **options)

    def _create_address(self) -> gcp.compute.Address:
        return gcp.compute.Address(
            self._named("address"),
            name=controller_name(self.name),
            address_type="INTERNAL",
            subnetwork=self.networks.subnetwork,
            project=self.site.project,
            region=self.site.region,
            labels=self.site.labels,
            opts=self._child(),
        )

    def _create_secret(self, part: str) -> gcp.secretmanager.Secret:
        replica: Any = {"location": self.site.region}
        if (key := self.key_for(self.site, "secretmanager")) is not None:
            replica["customer_managed_encryption"] = {"kms_key_name": key}
        return gcp.secretmanager.Secret(
            self._named(part),
            secret_id=f"{self.name}-{part}",
            project=self.site.project,
            replication={"user_managed": {"replicas": [replica]}},
            labels=self.site.labels,
            opts=self._after_api("secretmanager"),
        )

    def _grant_secret(
        self, label: str, secret: gcp.secretmanager.Secret, role: str, account: gcp.serviceaccount.Account
    ) -> pulumi.CustomResource:
        return gcp.secretmanager.SecretIamMember(
            self._named(label),
            project=self.site.project,
            secret_id=secret.secret_id,
            role=role,
            member=account.member,
            opts=self._child(),
        )

    def _grant_project(
        self, label: str, role: pulumi.Input[str], member: pulumi.Input[str]
    ) -> list[pulumi.CustomResource]:
        opts, inputs = self._after_api("cloudresourcemanager"), {"project": self.site.project, "member": member}
        return grant_outside(gcp.projects.IAMMember, self._named(label), self.site, opts, role=role, **inputs)

    def _store_secret(self, env: str, value: pulumi.Input[str]) -> pulumi.Output[str]:
        """Store a value in Secret Manager. Return the secret's id, which resolves once the nodes can read it."""
        part = env.lower().replace("_", "-")
        secret = self._create_secret(part)
        version = gcp.secretmanager.SecretVersion(
            self._named(f"{part}-value"), secret=secret.id, secret_data=pulumi.Output.secret(value), opts=self._child()
        )
        grant = self._grant_secret(f"{part}-read", secret, _READ_SECRET, self.node_account)
        return once_created(secret.secret_id, version, grant)

    def _create_account(self, role: str) -> tuple[gcp.serviceaccount.Account, list[pulumi.CustomResource]]:
        email, opts = self.site.service_accounts.on_slurm[role], self._after_api("iam")
        account = find_or_create_account(self._named(f"{role}-account"), self.name, role, email, self.site, opts)
        return account, [
            *self._grant_project(f"{role}-logs", "roles/logging.logWriter", account.member),
            *self._grant_project(f"{role}-metrics", "roles/monitoring.metricWriter", account.member),
            self._grant_secret(f"{role}-key", self.key, _READ_SECRET, account),
            *self.config.grant_read(role, account.member),
        ]

    def _grant_controller(self) -> list[pulumi.CustomResource]:
        """Let the controller add the key, and add and delete VMs in groups, but not outside one. Return the grants."""
        account = self.controller_account
        groups = (f"compute.instanceGroupManagers.{verb}" for verb in ("get", "list", "update"))
        role = self._create_role("scaler", account, *groups, "compute.zoneOperations.get")
        return [
            *self._grant_project("ctl-scale", role, account.member),
            self._grant_secret("ctl-add-key", self.key, "roles/secretmanager.secretVersionAdder", account),
        ]

    def _upload_files(self) -> list[gcp.storage.BucketObject]:
        # The provider uploads an archive as a zip file, which Python can run.
        sources = {f"slurm_agent/{file.name}": pulumi.FileAsset(file) for file in sorted(_AGENT.glob("*.py"))}
        agent = pulumi.AssetArchive({"__main__.py": pulumi.StringAsset("import slurm_agent.__main__\n"), **sources})
        files = {
            "agent.zip": agent,
            "conf/slurm.conf": self.address.address.apply(lambda address: slurm_conf(self.name, address)),
            "conf/cgroup.conf": CGROUP_CONF,
            "conf/default-partition": f"{self.args.default_partition or ''}\n",
        }
        return [self.add_file(self._named(Path(path).name), path, it, self._child()) for path, it in files.items()]

    def _create_vm(
        self,
        role: str,
        args: SlurmVmArgs,
        account: gcp.serviceaccount.Account,
        needs: list[Any],
        address: pulumi.Input[str] | None = None,
        **more: Any,
    ) -> gcp.compute.Instance:
        disk: Any = {"image": self.args.image, "size": args.disk_size_gb, "type": balanced_disk(args.machine_type)}
        boot: Any = {"initialize_params": disk | {"labels": self.site.labels}}
        if (key := self.key_for(self.site, "compute")) is not None:
            boot["kms_key_self_link"] = key
        return gcp.compute.Instance(
            self._named(role),
            name=f"{self.name}-{role}",
            project=self.site.project,
            zone=self.site.zone,
            machine_type=args.machine_type,
            boot_disk=boot,
            network_interfaces=[
                gcp.compute.InstanceNetworkInterfaceArgs(subnetwork=self.networks.subnetwork, network_ip=address)
            ],
            service_account={"email": account.email, "scopes": ["cloud-platform"]},
            metadata=self.vm_metadata(role, {"commands": list(args.startup_commands), "range": self.networks.range}),
            labels=self.site.labels,
            allow_stopping_for_update=True,
            **more,
            # A disk reports the image that its family stood for, and the provider compares the two by name alone.
            opts=self._child(
                depends_on=needs,
                ignore_changes=["bootDisk.initializeParams.image"] if self.args.may_hide_image else None,
                replacement_trigger=self.args.image,
                # On another subnetwork the provider would move a VM in place, after the address that it holds had gone.
                replace_with=[self.address],
            ),
        )
