"""What `pulumi up` runs. The stack's settings are in stacks/Pulumi.STACK.yaml."""

from sliceyard.stacks.program import run

run()
