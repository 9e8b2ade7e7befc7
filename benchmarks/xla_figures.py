"""A compiled step's memory and exchanges, from XLA's own analysis and its program text."""

import math
import re
from typing import Any

_GIB = 2**30
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) \(.*\{\n((?:.+\n)*?)\}", re.MULTILINE)
_COLLECTIVE = re.compile(r" = (.+?) (?:all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)\(")
_ARRAY = re.compile(r"[a-z]+(\d+)\[([\d,]*)\]")
_CALLED = re.compile(r"(?:body|calls|to_apply|\w+_computations?)=\{?((?:%[\w.-]+(?:, )?)+)")
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


def figures_of(compiled: Any, passes: int, weights: float) -> dict[str, float]:
    """Return a device's GiB, with and without the CPU's float32 copy of its `weights` bytes, and what it receives."""
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    total = held + memory.temp_size_in_bytes
    return {
        "xla": total / _GIB,
        "memory": (total - 2 * weights) / _GIB,
        "exchanged": _exchanged(compiled.as_text(), passes) / _GIB,
    }


def _exchanged(text: str, passes: int) -> int:
    """Return the bytes of all collectives' results, each as often as it runs. Only the passes have no fixed count."""
    found = _COMPUTATION.findall(text)
    lines = {name: body.splitlines() for _, name, body in found}

    def of_line(line: str) -> int:
        if collective := _COLLECTIVE.search(line):
            return sum(
                int(bits) // 8 * math.prod(map(int, filter(None, sides.split(","))))
                for bits, sides in _ARRAY.findall(collective[1])
            )
        times = (int(trips[1]) if (trips := _TRIPS.search(line)) else passes) if " while(" in line else 1
        names = (name for called in _CALLED.findall(line) for name in re.findall(r"%([\w.-]+)", called))
        return times * sum(of_line(inner) for name in names for inner in lines[name])

    return sum(of_line(line) for is_entry, name, _ in found if is_entry for line in lines[name])
