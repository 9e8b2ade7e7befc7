"""The table of accelerators: a row for each TPU generation and each kind of GPU, and the shapes of TPU slices."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..base import Spec
from .machines import Machine
from .quota_names import Quota, by_id, by_title

# The share of a GPU's memory that JAX takes.
_JAX_GPU_SHARE = 0.75


class TpuHost(NamedTuple):
    chips: int
    cpus: int
    memory_gib: int


class Chip(NamedTuple):
    """One kind of accelerator. Kubernetes, Ray, quotas and prices count chips. JAX counts devices."""

    name: str
    """Its key in `prices.accelerators`, and a TPU's `generation`."""
    platform: Literal["tpu", "gpu"]
    memory_gib: float = 0
    """The memory of one device, or 0 if it is not known."""
    quotas: tuple[Quota, Quota] | None = None
    """Its ordinary and its Spot quota. Default, for a GPU: those of the GPU family of its name."""
    usd: Mapping[str, float] = {}
    """The hourly list price of one chip, by region or for `flexStart`. A built-in chip's covers its host."""
    spot_usd: Mapping[str, float] = {}
    """The highest hourly Spot price that third parties have seen for one chip, by region. It is only an estimate."""
    zones: tuple[str, ...] = ()
    """The zones known to have it. For a GPU, only those of `SURVEYED_REGIONS` are listed."""
    devices: int = 1
    peak_tflops: float | None = None
    """Its maker's figure for a whole chip's dense products in bfloat16, if that is known."""
    runs_vllm: bool = True
    """False for a GPU before Ampere, which has no bfloat16."""
    # The rest are of TPUs.
    cores: int = 1
    """A chip's TensorCores, which the number in a slice's name counts."""
    names: tuple[str, ...] = ()
    """The ways to start a slice's name, as in `v5litepod-8`. The first is the one that GKE tells its hosts."""
    series: str = ""
    """The prefix of its machine types' names."""
    hosts: Mapping[str, TpuHost] = {}
    topologies: Mapping[str, tuple[str, ...]] = {}
    """The machine types that can form each topology, the default first. The topologies go from small to large."""
    gke_label: str = ""
    gke_floor: str = ""
    ray_type: str = ""
    disk_type: str = ""
    flex_start_zones: tuple[str, ...] = ()
    """Empty if it is not sold as flex-start."""
    needs_workload_policy: bool = False
    """Whether a multi-host slice gets its topology from a resource policy, and not from its node pool."""
    component: str = "TpuSlice"
    """The end of its pools' type token, which is in users' Pulumi state."""

    @property
    def shapes(self) -> "list[Shape]":
        """List each topology on its default machine type, smallest first."""
        return [Shape(topology=topology, machine_type=types[0]) for topology, types in self.topologies.items()]

    @property
    def title(self) -> str:
        return f"TPU {self.name}" if self.platform == "tpu" else self.name

    @property
    def usable_gib(self) -> float:
        """Return the memory of one device that JAX can use."""
        return self.memory_gib * (_JAX_GPU_SHARE if self.platform == "gpu" else 1)

    def zones_in(self, region: str) -> list[str]:
        return [zone for zone in self.zones if zone.rpartition("-")[0] == region]


def chips_in(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))


def _flat(one: str, four: str, eight: str) -> dict[str, tuple[str, ...]]:
    """Return the two-dimensional topologies, given the machine types with one, four and eight chips."""
    several_hosts = dict.fromkeys(("4x4", "4x8", "8x8", "8x16", "16x16"), (four,))
    return {"1x1": (one,), "2x2": (four,), "2x4": (eight, four), **several_hosts}


def _cubic(machine_type: str, longest: tuple[int, int, int], most_chips: int) -> dict[str, tuple[str, ...]]:
    """Return the three-dimensional topologies within Ray's `longest` sides and GKE's `most_chips`.

    Among those with the same number of chips, the one nearest to a cube comes first.
    """
    grid = itertools.product(*(range(4, side + 1, 4) for side in longest))
    large = (sides for sides in grid if list(sides) == sorted(sides) and math.prod(sides) <= most_chips)
    ordered = ("x".join(map(str, sides)) for sides in sorted(large, key=lambda it: (math.prod(it), sum(it))))
    return dict.fromkeys(("2x2x1", "2x2x2", "2x2x4", "2x4x4", *ordered), (machine_type,))


def _zones(**letters: str) -> tuple[str, ...]:
    return tuple(f"{region.replace('_', '-')}-{it}" for region, listed in letters.items() for it in listed.split())


def _gpu(name: str, memory_gib: float, metric: str | None = None, **facts: Any) -> Chip:
    """Return a GPU's row. `metric` is its part of a quota's name, unless its quota is one of a GPU family."""
    quotas = (Quota(f"NVIDIA_{metric}_GPUS"), Quota(f"PREEMPTIBLE_NVIDIA_{metric}_GPUS")) if metric else None
    return Chip(f"nvidia-{name}", "gpu", memory_gib, quotas, **facts)


# From Google's "Plan TPUs in GKE", "Cloud TPU pricing" and "GPU locations", October 2026.
SURVEYED_REGIONS = ("us-central1", "europe-west4", "us-east5", "us-south1")
DEFAULT_TPU = Chip(
    "v6e",
    "tpu",
    memory_gib=32,
    quotas=(by_id("TPUS-PER-TPU-FAMILY", tpu_family="CT6E"), by_id("PREEMPTIBLE-TPU-V6E")),
    usd={
        # The price list leaves out us-central1, whose price is the one in GKE's cluster autoscaler.
        **dict.fromkeys(("us-central1", "us-east1", "us-east5"), 2.70),
        **{"europe-west4": 2.97, "asia-northeast1": 3.24, "flexStart": 1.35},
    },
    spot_usd={"us-central1": 0.57, "us-east1": 0.57, "asia-northeast1": 0.94, "europe-west4": 1.04, "us-east5": 1.35},
    zones=(
        *("asia-northeast1-b", "europe-west4-a", "southamerica-west1-a", "us-central1-b"),
        *("us-east1-d", "us-east5-a", "us-east5-b", "us-south1-ai1b"),
    ),
    peak_tflops=918,
    names=("v6e",),
    series="ct6e",
    # Compute Engine lists 360 CPUs for the 8t, but GKE turns its SMT off.
    hosts={
        "ct6e-standard-1t": TpuHost(1, 44, 176),
        "ct6e-standard-4t": TpuHost(4, 180, 720),
        "ct6e-standard-8t": TpuHost(8, 180, 1440),
    },
    topologies=_flat("ct6e-standard-1t", "ct6e-standard-4t", "ct6e-standard-8t"),
    gke_label="tpu-v6e-slice",
    gke_floor="1.31.2-gke.1115000",
    ray_type="TPU-V6E",
    disk_type="hyperdisk-balanced",
    flex_start_zones=("asia-northeast1-b", "us-east5-a", "us-east5-b"),
    component="TpuV6eSlice",
)
CHIPS = [
    Chip(
        "v4",
        "tpu",
        memory_gib=32,
        quotas=(Quota("TPU_PODSLICE_V4"), Quota("PREEMPTIBLE_TPU_PODSLICE_V4")),
        usd={"us-central2": 3.22},
        zones=("us-central2-b",),
        cores=2,
        peak_tflops=275,
        names=("v4",),
        series="ct4p",
        hosts={"ct4p-hightpu-4t": TpuHost(4, 240, 407)},
        topologies=_cubic("ct4p-hightpu-4t", (12, 12, 16), 4096),
        gke_label="tpu-v4-podslice",
        gke_floor="1.26.1-gke.1500",
        ray_type="TPU-V4",
        disk_type="pd-balanced",
    ),
    Chip(
        "v5e",
        "tpu",
        memory_gib=16,
        quotas=(Quota("TPU_LITE_PODSLICE_V5"), Quota("PREEMPTIBLE_TPU_LITE_PODSLICE_V5")),
        usd={
            **dict.fromkeys(("us-central1", "us-west1", "us-west4"), 1.20),
            **{"us-south1": 1.42, "europe-west4": 1.56, "flexStart": 0.60},
        },
        spot_usd=dict.fromkeys(("us-central1", "us-west1", "us-west4", "us-south1", "europe-west4"), 0.71),
        zones=("europe-west4-b", "us-central1-a", "us-south1-a", "us-west1-c", "us-west4-a"),
        peak_tflops=197,
        names=("v5litepod", "v5e"),
        series="ct5lp",
        hosts={
            "ct5lp-hightpu-1t": TpuHost(1, 24, 48),
            "ct5lp-hightpu-4t": TpuHost(4, 112, 192),
            "ct5lp-hightpu-8t": TpuHost(8, 224, 384),
        },
        topologies=_flat("ct5lp-hightpu-1t", "ct5lp-hightpu-4t", "ct5lp-hightpu-8t"),
        gke_label="tpu-v5-lite-podslice",
        gke_floor="1.27.2-gke.2100",
        ray_type="TPU-V5LITEPOD",
        disk_type="pd-balanced",
        flex_start_zones=("us-west4-a",),
    ),
    Chip(
        "v5p",
        "tpu",
        memory_gib=95,
        quotas=(by_title("TPU v5p chips"), by_title("Preemptible TPU v5p chips")),
        usd={"us-central1": 4.20, "us-east5": 4.20, "europe-west4": 4.25, "flexStart": 2.10},
        spot_usd={"us-central1": 0.84, "europe-west4": 1.35, "us-east5": 1.68},
        zones=("europe-west4-b", "us-central1-a", "us-east5-a"),
        cores=2,
        peak_tflops=459,
        names=("v5p",),
        series="ct5p",
        hosts={"ct5p-hightpu-4t": TpuHost(4, 208, 448)},
        topologies=_cubic("ct5p-hightpu-4t", (16, 16, 24), 6144),
        gke_label="tpu-v5p-slice",
        gke_floor="1.29.2-gke.1035000",
        ray_type="TPU-V5P",
        disk_type="pd-balanced",
        flex_start_zones=("us-east5-a",),
    ),
    DEFAULT_TPU,
    Chip(
        "tpu7x",
        "tpu",
        memory_gib=96,
        quotas=(by_id("TPUS-PER-TPU-FAMILY", tpu_family="tpu7x"), by_title("Preemptible TPU slices tpu7x")),
        usd={"us-central1": 12.00, "flexStart": 6.00},
        zones=("us-central1-ai1a", "us-central1-c"),
        devices=2,
        cores=2,
        peak_tflops=2307,
        names=("tpu7x", "v7x"),
        series="tpu7x",
        hosts={"tpu7x-standard-4t": TpuHost(4, 224, 960)},
        topologies=_cubic("tpu7x-standard-4t", (16, 24, 24), 2048),
        gke_label="tpu7x",
        gke_floor="1.34.0-gke.2201000",
        ray_type="TPU-V7X",
        disk_type="hyperdisk-balanced",
        flex_start_zones=("us-central1-c",),
        needs_workload_policy=True,
    ),
    _gpu("tesla-p4", 8, "P4", usd={"us-central1": 0.60}, runs_vllm=False),
    _gpu("tesla-t4", 16, "T4", usd={"us-central1": 0.35}, runs_vllm=False),
    _gpu("tesla-p100", 16, "P100", usd={"us-central1": 1.46}, runs_vllm=False),
    _gpu("tesla-v100", 16, "V100", usd={"us-central1": 2.48}, runs_vllm=False),
    # A built-in GPU has no on-demand price apart from its machine's.
    Chip(
        "nvidia-l4",
        "gpu",
        24,
        quotas=(by_id("GPUS-PER-GPU-FAMILY", gpu_family="NVIDIA_L4"), Quota("PREEMPTIBLE_NVIDIA_L4_GPUS")),
        peak_tflops=121,
        spot_usd={"us-central1": 0.23},
        zones=_zones(us_central1="a b c", europe_west4="a b c"),
    ),
    _gpu(
        "tesla-a100",
        40,
        "A100",
        peak_tflops=312,
        spot_usd={"us-central1": 2.20},
        zones=_zones(us_central1="a b c f", europe_west4="a b"),
    ),
    _gpu(
        "a100-80gb",
        80,
        "A100_80GB",
        peak_tflops=312,
        spot_usd={"us-central1": 1.60},
        zones=_zones(us_central1="a c", europe_west4="a", us_east5="a"),
    ),
    _gpu(
        "h100-80gb",
        80,
        peak_tflops=989,
        spot_usd={"us-central1": 6.62},
        zones=_zones(us_central1="a b c", europe_west4="b c", us_east5="a"),
    ),
    _gpu("h100-mega-80gb", 80, peak_tflops=989),
    _gpu(
        "rtx-pro-6000",
        96,
        spot_usd={"us-central1": 1.77},
        zones=_zones(us_central1="b c f", europe_west4="a b c ai1a", us_east5="a b c", us_south1="a b"),
    ),
    _gpu("h200-141gb", 141, peak_tflops=989, zones=_zones(us_central1="b", europe_west4="a", us_south1="b")),
    _gpu(
        "b200",
        180,
        peak_tflops=2250,
        usd={"flexStart": 8.06},
        zones=_zones(us_central1="b", europe_west4="b", us_south1="b"),
    ),
    _gpu("gb200", 186, peak_tflops=2500),
    _gpu("gb300", 279, peak_tflops=2500),
]
# These machines have a part of one GPU, though Google lists them with a whole one.
_SHARE_OF_A_GPU = {"g4-standard-6": 1 / 8, "g4-standard-12": 1 / 4, "g4-standard-24": 1 / 2}


def generations() -> list[Chip]:
    return [chip for chip in CHIPS if chip.topologies]


def generation_called(word: str) -> Chip | None:
    """Return the TPU generation with this name, GKE label or machine type, or None. `TPU-V5P` and `v5p` are alike."""

    def plain(text: str) -> str:
        return re.sub(r"^tpu(?=v)", "", re.sub(r"[-_\s]", "", text.lower()))

    spellings = ((chip, (chip.name, chip.gke_label, *chip.names, *chip.hosts)) for chip in generations())
    return next((chip for chip, words in spellings if plain(word) in map(plain, words)), None)


def chip_of(machine: Machine) -> Chip | None:
    """Return a machine's accelerator, or None if it has none. One that is not in the table has only a name."""
    if machine.tpu_chips:
        return _tpu_of(machine.type)
    if not machine.gpus:
        return None
    name, by_name = machine.gpus.type, {chip.name: chip for chip in CHIPS}
    # A virtual workstation is the same GPU, under another licence and quota.
    plain = by_name.get(name.removesuffix("-vws"))
    chip = by_name.get(name) or Chip(name, "gpu", plain.memory_gib if plain else 0)
    return chip._replace(memory_gib=chip.memory_gib * _SHARE_OF_A_GPU.get(machine.type, 1))


def _tpu_of(machine_type: str) -> Chip:
    series = machine_type.partition("-")[0]
    return next((chip for chip in CHIPS if chip.series == series), Chip(series, "tpu"))


def all_shapes() -> "list[Shape]":
    """List each topology of each generation on each of its machine types."""
    listed = (item for chip in CHIPS for item in chip.topologies.items())
    return [Shape(topology=topology, machine_type=it) for topology, types in listed for it in types]


class Shape(Spec):
    """One TPU slice. Its generation follows from its machine type."""

    topology: str
    machine_type: str

    @property
    def chip(self) -> Chip:
        return _tpu_of(self.machine_type)

    @property
    def machine(self) -> TpuHost:
        return self.chip.hosts[self.machine_type]

    @property
    def chips(self) -> int:
        return chips_in(self.topology)

    @property
    def devices(self) -> int:
        return self.chips * self.chip.devices

    @property
    def hosts(self) -> int:
        return self.chips // self.machine.chips

    @property
    def title(self) -> str:
        return f"{self.chip.name} {self.topology}"

    @property
    def slice_name(self) -> str:
        return f"{self.chip.names[0]}-{self.chips * self.chip.cores}"

    @property
    def is_split_host(self) -> bool:
        """Return whether the slice has several hosts, though one could hold it. Ray mixes up two such slices' hosts."""
        return self.hosts > 1 and self.chips <= max(host.chips for host in self.chip.hosts.values())
