"""The offline plan: the real program, run against a recorder."""

from typing import Any, NamedTuple

import pulumi

from ..specs.deployment import Deployment
from .offline import SECRET, Resource, record
from .program import compose
from .resolve import Stack


class Plan(NamedTuple):
    stack: Stack
    resources: list[Resource]
    outputs: dict[str, Any]
    warnings: list[str]

    @property
    def deployment(self) -> Deployment:
        return Deployment.model_validate(self.outputs["deployment"])

    def as_json(self) -> dict[str, Any]:
        resources = [
            {
                "urn": resource.urn,
                "type": resource.type,
                "name": resource.name,
                "parent": resource.parent,
                "inputs": resource.inputs,
                "dependsOn": resource.depends_on,
                "options": resource.options,
            }
            for resource in self.resources
        ]
        return {
            "resources": resources,
            "manifests": [],
            "outputs": self.outputs,
            "cost": self.stack.cost.model_dump(),
            "warnings": self.warnings,
        }


def plan(stack: Stack) -> Plan:
    """Secrets are never read, so it needs no passphrase or key."""
    recording = record(
        lambda: compose(stack, {key: pulumi.Output.secret(SECRET) for key in stack.secrets}), stack.site.stack
    )
    return Plan(stack, recording.resources, recording.outputs, stack.warnings + recording.warnings)
