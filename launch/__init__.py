"""After the deploy: which stages to run, in what order, and where. Its only input is the `deployment`."""

import os

# How often a cluster is asked for news.
POLL_SECONDS = float(os.environ.get("SLICEYARD_POLL_SECONDS", "5"))
