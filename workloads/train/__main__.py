from functools import partial

from ...specs.work.jobs import TrainJob
from ..entry import run_stage
from .gauges import with_gauges
from .sweep import train_all

run_stage(TrainJob, partial(with_gauges, train_all))
