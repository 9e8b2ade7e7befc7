"""After the deploy: which stages to run, in what order, and where. Its only input is the `deployment`."""
