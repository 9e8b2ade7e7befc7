"""The base class and utilities that all components share."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pulumi
import pulumi_gcp as gcp

from ..specs.errors import InputError
from ..specs.site import Site
from ..specs.work.jobs import API_KEY_ENV, JUDGE_KEY_ENV
from ._admin import ask_admin
from ._keys import Service, grant_key


class Component(pulumi.ComponentResource):
    """The base of all components. Type tokens and children's names are in users' state: a rename needs an alias."""

    def __init__(self, kind: str, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(f"sliceyard:index:{kind}", name, None, opts)
        self._name_prefix = name
        self._apis: dict[str, list[gcp.projects.Service]] = {}
        self._keys: dict[Service, pulumi.Input[str]] = {}

    @property
    def apis(self) -> dict[str, gcp.projects.Service]:
        return {api: service for api, services in self._apis.items() for service in services}

    def _named(self, part: str) -> str:
        return f"{self._name_prefix}-{part}"

    def _child(self, **options: Any) -> pulumi.ResourceOptions:
        # Our children have fixed names, so a replacement cannot exist beside what it replaces.
        return pulumi.ResourceOptions(parent=self, delete_before_replace=True, **options)

    def _enable(self, site: Site, *apis: str) -> list[gcp.projects.Service]:
        """Switch APIs on, each once, and return the resources to wait for: none if an administrator does it."""
        new = {api: f"{api}.googleapis.com" for api in apis if api not in self._apis}
        if new and not site.enable_apis:
            ask_admin("services", "enable", *new.values(), "--project", site.project)
        for api, service in new.items():
            # Other stacks in the project may rely on the API, so destroy leaves it on.
            inputs: Any = {"project": site.project, "service": service, "disable_on_destroy": False}
            label = self._named(f"api-{api}")
            self._apis[api] = [gcp.projects.Service(label, **inputs, opts=self._child())] if site.enable_apis else []
        return [service for api in apis for service in self._apis[api]]

    def key_for(self, site: Site, service: Service) -> pulumi.Input[str] | None:
        """Return the site's key for a resource of this service, once the service may use it. None if there is none."""
        if site.kms_key is not None and service not in self._keys:
            apis = self._enable(site, "cloudkms", "cloudresourcemanager", service)
            self._keys[service] = grant_key(service, self._named(f"key-{service}"), site, self, apis)
        return self._keys.get(service)


def by_variable(
    hf_token: pulumi.Input[str] | None,
    wandb_api_key: pulumi.Input[str] | None,
    serve_api_key: pulumi.Input[str] | None,
    judge_api_key: pulumi.Input[str] | None,
) -> dict[str, pulumi.Input[str]]:
    """Return the jobs' secrets that are given, by the environment variable that holds each."""
    given = {"HF_TOKEN": hf_token, "WANDB_API_KEY": wandb_api_key}
    given |= {API_KEY_ENV: serve_api_key, JUDGE_KEY_ENV: judge_api_key}
    return {env: value for env, value in given.items() if value is not None}


@contextlib.contextmanager
def checking(component: str) -> Iterator[None]:
    """Turn a ValueError raised in the block into an InputError that names the component."""
    try:
        yield
    except ValueError as error:
        raise InputError.at(component, str(error)) from None
