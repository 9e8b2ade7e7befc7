"""The command line: argument parsing and printing only. Each command imports what it needs when it runs."""
