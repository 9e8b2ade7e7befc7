from ...specs.jobs import TrainJob
from ..entry import run_stage
from .driver import train

run_stage(TrainJob, train)
