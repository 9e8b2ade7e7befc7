import pytest

from sliceyard.stacks.offline import record
from sliceyard.stacks.program import compose
from sliceyard.stacks.stack_file import shipped_stacks
from support import sdk_types
from support.planning import Planned, plan_settings, plan_shipped


@pytest.fixture(scope="module", params=sorted(shipped_stacks()))
def shipped(request):
    return plan_shipped(request.param)


def test_the_first_preview_shows_all_that_the_plan_does(shipped):
    previewed = Planned(record(lambda: compose(shipped.stack, {}), shipped.stack.site.stack, preview=True))
    assert {r.urn for r in previewed.resources} == {r.urn for r in Planned(shipped).resources}


def test_whatever_takes_labels_carries_the_stacks(shipped):
    for resource in shipped.resources:
        inputs = resource.inputs
        if resource.type.endswith(":NodePool"):
            labels = inputs["nodeConfig"]["resourceLabels"]
        elif "metadata" in inputs:
            labels = inputs["metadata"]["labels"]
        elif resource.type.startswith("gcp:") and {"labels", "resource_labels"} & {
            *dir(sdk_types.args_class(resource))
        }:
            labels = inputs.get("labels") or inputs["resourceLabels"]
        else:
            continue
        assert labels["sliceyard-stack"] == shipped.stack.site.stack, resource.name


def test_a_stockout_holds_back_neither_the_data_nor_the_monitoring(shipped):
    planned = Planned(shipped)
    tpu_pools = {name for pool in shipped.deployment.pools.values() for name in pool.node_pools}
    assert planned.waits_for("data-bucket") == set()
    assert not tpu_pools & planned.waits_for("monitoring-release")


def test_dev_is_one_spot_slice_a_bucket_and_monitoring():
    dev = plan_shipped("dev")
    planned, deployment = Planned(dev), dev.deployment
    nodes = planned["main"].inputs["nodeConfig"]
    assert (nodes["machineType"], nodes["spot"]) == ("ct6e-standard-8t", True)
    assert [len(planned.of_kind(kind)) for kind in ("NodePool", "Bucket", "Release")] == [2, 1, 1]
    assert (
        planned["main"].urn
        == "urn:pulumi:dev::sliceyard::sliceyard:index:TpuV6eSlice$gcp:container/nodePool:NodePool::main"
    )
    assert deployment.workloads.model == "Qwen/Qwen3-4B-Instruct-2507"
    assert deployment.workloads.data.source == "HuggingFaceH4/ultrafeedback_binarized"
    assert deployment.storage == f"gs://{planned['data-bucket'].inputs['name']}"
    assert deployment.pools["main"].shape.chips == 8


def test_an_empty_stack_plans_nothing_and_a_bucket_needs_no_cluster():
    assert len(plan_settings().resources) == 1
    assert [r.name for r in plan_settings(buckets={"data": {}}).resources[1:]] == ["data", "data-bucket"]


def test_protect_covers_the_cluster_and_the_buckets():
    planned = Planned(plan_settings(protect="true", cluster={}, buckets={"data": {"disposable": True}}))
    assert {r.name for r in planned.resources if r.options.get("protect")} == {"cluster-gke", "data-bucket"}
