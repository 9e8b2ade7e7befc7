from ...specs.work.jobs import EvaluateJob
from ..entry import run_stage
from .driver import evaluate

run_stage(EvaluateJob, evaluate)
