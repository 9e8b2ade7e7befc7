import pytest


@pytest.fixture(scope="session")
def trained(tiny_model, tmp_path_factory):
    """A job on one device, and its result."""
    from sliceyard.workloads.train.worker import tune
    from support.training import Listener, make_job

    job = make_job(tiny_model, tmp_path_factory.mktemp("trained"))
    return job, tune(job, Listener())


@pytest.fixture(scope="session")
def supervised(tiny_model, tmp_path_factory):
    """The same for `sft`."""
    from sliceyard.workloads.train.worker import tune
    from support.training import Listener, make_sft_job

    job = make_sft_job(tiny_model, tmp_path_factory.mktemp("supervised"))
    return job, tune(job, Listener())


@pytest.fixture(scope="session")
def engine(trained):
    from sliceyard.workloads.model.engine import Engine

    return Engine(trained[0].model, trained[1]["adapter"], 4)
