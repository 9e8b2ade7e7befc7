"""What runs on Ray. The launcher starts each stage as `python -m sliceyard.workloads.STAGE FOLDER`."""
