"""A made-up machine, as the files from which kubelet learns what it runs on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

GIB = 1 << 30
_HUGE = "hugepages/hugepages-1048576kB/nr_hugepages"


@dataclass(frozen=True, slots=True)
class Hardware:
    """Cores, memory, huge pages of 1 GiB and GPUs are counted for one NUMA zone."""

    zones: int = 2
    zones_per_socket: int = 1
    cores: int = 32
    threads: int = 1
    memory: int = 256 * GIB
    huge_pages: int = 0
    gpus: int = 4

    @property
    def cpus(self) -> int:
        return self.zones * self.cores * self.threads

    def zone_of(self, cpu: int) -> int:
        """Linux numbers the first thread of every core before any second thread."""
        return cpu // self.cores % self.zones

    def distances(self, zone: int) -> list[int]:
        socket = zone // self.zones_per_socket
        return [
            10 if other == zone else 12 if other // self.zones_per_socket == socket else 32
            for other in range(self.zones)
        ]

    def write(self, root: Path) -> None:
        """Fill `root` with stand-ins for the same paths under /proc and /sys."""
        for name, content in self._files():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{content}\n")
        for cpu in range(self.cpus):
            (root / f"sys/devices/system/cpu/cpu{cpu}/cache").mkdir()

    def _files(self) -> Iterator[tuple[str, object]]:
        system, processors = "sys/devices/system", []
        for cpu in range(self.cpus):
            zone = self.zone_of(cpu)
            socket, core = zone // self.zones_per_socket, cpu % (self.cores * self.zones_per_socket)
            processors.append(
                f"processor : {cpu}\ncpu MHz : 2000.0\nphysical id : {socket}\ncore id : {core}\n"
            )
            for parent in ("cpu", f"node/node{zone}"):
                yield f"{system}/{parent}/cpu{cpu}/topology/physical_package_id", socket
                yield f"{system}/{parent}/cpu{cpu}/topology/core_id", core
        for zone in range(self.zones):
            yield f"{system}/node/node{zone}/distance", " ".join(map(str, self.distances(zone)))
            yield f"{system}/node/node{zone}/meminfo", _meminfo(self.memory, f"Node {zone} ")
            yield f"{system}/node/node{zone}/{_HUGE}", self.huge_pages
        yield f"{system}/cpu/online", f"0-{self.cpus - 1}"
        yield f"sys/kernel/mm/{_HUGE}", self.huge_pages * self.zones
        yield "proc/cpuinfo", "\n".join(processors)
        yield "proc/meminfo", _meminfo(self.memory * self.zones)


def _meminfo(size: int, prefix: str = "") -> str:
    memory = [f"{prefix}Mem{row}: {size // 1024} kB" for row in ("Total", "Free", "Available")]
    return "\n".join([*memory, f"{prefix}SwapTotal: 0 kB", f"{prefix}SwapFree: 0 kB"])
