"""tinygrad_edu timed beside its peers. Run `python -m benchmarks --help` in the project's folder."""
