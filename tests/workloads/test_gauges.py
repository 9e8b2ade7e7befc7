from sliceyard.specs.work.jobs import Progress
from sliceyard.workloads.train.gauges import Figures


def test_only_a_step_or_a_wait_for_machines_holds_off_a_stall():
    figures, stepped = Figures(now=100), {"step": 3, "steps": 9, "loss": 0.5, "share_of_peak": 0.4}
    for now, progress, expected in [
        (110, None, {"stalled_seconds": 10}),
        (900, Progress(message="waiting", is_waiting=True), {"stalled_seconds": 0}),
        (960, Progress(message="compiling"), {"stalled_seconds": 60}),
        (970, Progress(message="training", **stepped), stepped | {"stalled_seconds": 0}),
        (990, Progress(message="training", **stepped), stepped | {"stalled_seconds": 20}),
        (1000, Progress(message="a worker failed"), stepped | {"stalled_seconds": 30}),
        (1010, Progress(message="training", **stepped | {"step": 2}), stepped | {"step": 2, "stalled_seconds": 0}),
    ]:
        assert figures.update(progress, now) == expected
