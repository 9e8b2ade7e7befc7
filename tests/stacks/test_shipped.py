import json

import pulumi
import pulumi_gcp as gcp
import pytest
from google.protobuf.json_format import ParseError

from sliceyard.stacks.offline import record
from sliceyard.stacks.plan import build_offline
from sliceyard.stacks.stack_file import shipped_stacks
from support import gke_messages, inventory
from support.planning import Planned, labels_of, plan_settings, plan_shipped


@pytest.fixture(scope="module", params=sorted(shipped_stacks()))
def shipped(request):
    return plan_shipped(request.param)


@pytest.fixture(scope="module", params=["dev", "prod", "staging"])
def on_tpus(request):
    return plan_shipped(request.param)


def test_the_first_preview_shows_all_that_the_plan_does(shipped):
    previewed = Planned(record(lambda: build_offline(shipped.stack), shipped.stack.site.stack, preview=True))
    assert {r.urn for r in previewed.resources} == {r.urn for r in Planned(shipped).resources}


def test_whatever_takes_labels_carries_the_stacks(shipped):
    for name, labels in labels_of(shipped.resources):
        assert labels["sliceyard-stack"] == shipped.stack.site.stack, name


def test_a_stockout_holds_back_neither_the_data_nor_the_monitoring(on_tpus):
    planned = Planned(on_tpus)
    tpu_pools = {name for pool in on_tpus.deployment.pools.values() for name in pool.as_pool().node_pools}
    assert planned.waits_for("data-bucket") == set()
    assert not tpu_pools & planned.waits_for("monitoring-release")


def test_dev_is_one_slice_of_spot_or_flex_start_a_bucket_and_monitoring():
    dev = plan_shipped("dev")
    planned, deployment = Planned(dev), dev.deployment
    nodes = planned["main"].inputs["nodeConfig"]
    assert (nodes["machineType"], nodes["spot"]) == ("ct6e-standard-8t", True)
    assert [len(planned.of_kind(kind)) for kind in ("NodePool", "Bucket", "Release")] == [3, 1, 1]
    assert planned["main-flex"].inputs["nodeConfig"]["flexStart"] is True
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


def test_an_upgrade_renames_and_replaces_nothing(shipped):
    recorded = json.loads((inventory.FOLDER / f"{shipped.stack.site.stack}.json").read_text())
    assert list(inventory.breaks(recorded, shipped.resources)) == []
    assert inventory.inventory(shipped.resources).keys() - recorded.keys() == set(), inventory.__doc__


def test_that_check_sees_a_rename_and_a_replacement():
    def pool(name, spot=False, **options):
        opts = pulumi.ResourceOptions(**options)
        return record(
            lambda: gcp.container.NodePool(name, cluster="c", node_config={"spot": spot}, opts=opts), "dev"
        ).resources

    recorded = inventory.inventory(pool("old"))
    assert "needs an alias" in next(inventory.breaks(recorded, pool("new")))
    assert "replaced, for nodeConfig.spot" in next(inventory.breaks(recorded, pool("old", spot=True)))
    assert list(inventory.breaks(recorded, pool("new", aliases=[pulumi.Alias(name="old")]))) == []


@pytest.mark.parametrize("name", sorted({*shipped_stacks()} - {"slurm"}))
def test_gkes_own_messages_accept_the_cluster_and_the_pools(name):
    planned = Planned(plan_shipped(name))
    assert gke_messages.cluster(planned["cluster-gke"].inputs).addons_config.ray_operator_config.enabled
    for pool in planned.of_kind("NodePool"):
        assert gke_messages.node_pool(pool.inputs).config.workload_metadata_config.mode.name == "GKE_METADATA"
    with pytest.raises(ParseError, match="COMPAKT"):
        gke_messages.node_pool(pool.inputs | {"placementPolicy": {"type": "COMPAKT"}})


def test_jobs_are_deleted_before_all_that_they_use(on_tpus):
    planned = Planned(on_tpus)
    pools = {name for pool in on_tpus.deployment.pools.values() for name in pool.as_pool().node_pools}
    used = {
        "cluster-system",
        "cluster-nat",
        "cluster-namespace",
        "cluster-workload",
        "data-jobs-write-objects",
    }
    assert pools | used <= planned.waits_for("launch-owner")
    assert {"launch-owner", "launch-code", "launch-start-builds"} <= planned.waits_for("launch-deployment")
    assert "data" not in planned["launch-owner"].inputs


def test_only_four_stacks_launch_on_up_and_up_does_not_wait_for_it(shipped):
    jobs = Planned(shipped).of_kind("Job")
    expected = (
        [{"pulumi.com/skipAwait": "true"}] if shipped.stack.site.stack in ("trial", "dev", "recipe", "rllib") else []
    )
    assert [job.inputs["metadata"]["annotations"] for job in jobs] == expected


def test_a_plan_lists_resources_after_what_they_need(shipped):
    urns = [resource.urn for resource in shipped.recording.in_order]
    assert all(urns.index(need) < urns.index(it.urn) for it in shipped.resources for need in it.depends_on)


def test_wait_for_launch_makes_it_wait():
    workloads = {"model": "a/b", "data": {"source": "a/c"}}
    [job] = Planned(plan_settings(launchOnUp="true", waitForLaunch="true", workloads=workloads)).of_kind("Job")
    assert list(job.inputs["metadata"]["annotations"]) == ["pulumi.com/timeoutSeconds"]


def test_staging_has_two_4x4_slices_that_scale_from_zero():
    pools = [
        pool.inputs for pool in Planned(plan_shipped("staging")).of_kind("NodePool") if "placementPolicy" in pool.inputs
    ]
    assert [(pool["placementPolicy"]["tpuTopology"], pool["autoscaling"]["minNodeCount"]) for pool in pools] == [
        ("4x4", 0)
    ] * 2


def test_prod_is_regional_protected_reserved_and_privately_reachable():
    prod = plan_shipped("prod")
    planned = Planned(prod)
    assert (
        planned["cluster-gke"].inputs["location"],
        planned["cluster-gke"].inputs["deletionProtection"],
    ) == ("us-east5", True)
    for name in ("serving", "training-0"):
        assert (
            planned[name].inputs["nodeConfig"]["reservationAffinity"]["consumeReservationType"]
            == "SPECIFIC_RESERVATION"
        )
    service = planned["launch-model"].inputs
    assert service["metadata"]["annotations"]["networking.gke.io/load-balancer-type"] == "Internal"
    assert planned["launch-model-address"].inputs["addressType"] == "INTERNAL"
    assert (
        prod.outputs["modelUrl"] == prod.deployment.model_url == f"http://{service['spec']['loadBalancerIP']}:8000/v1"
    )


def test_builds_have_an_account_of_their_own_that_can_only_push_and_log():
    dev = plan_shipped("dev")
    member = f"serviceAccount:{dev.deployment.build_account}"
    roles = {resource.inputs["role"] for resource in dev.resources if resource.inputs.get("member") == member}
    assert roles == {"roles/logging.logWriter", "roles/artifactregistry.writer"}


def test_two_stacks_in_one_project_share_nothing_that_destroy_removes():
    def identities(name):
        settings = {
            "tpuSlices": {"main": {"topology": "2x4"}},
            "workloads": {"model": "a/b", "serve": {"expose": "internal"}},
            "access": {"operators": ["a@example.com"], "viewers": ["b@example.com"]},
        }
        for resource in Planned(plan_settings(name=name, **settings)).resources:
            inputs = resource.inputs
            if not resource.type.startswith("gcp:") or inputs.get("disableOnDestroy") is False:
                continue
            named = [inputs.get(key) for key in ("name", "accountId", "repositoryId", "cluster", "bucket")]
            yield resource.type, json.dumps(inputs if "role" in inputs else named)

    assert set(identities("one")) & set(identities("two")) == set()
