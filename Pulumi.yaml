name: sliceyard
description: Ray on Google Cloud TPUs, from an empty project to a tuned model
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
