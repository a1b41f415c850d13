"""Hosts that are network namespaces on bridges. For programs under scripts/isolated."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@dataclass
class Host:
    name: str
    ports: int = 0

    def command(self, *words: object) -> list[str]:
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return ["ip", "netns", "exec", self.name, *named, *map(str, words)]

    def ip(self, words: str) -> None:
        ip(f"-n {self.name} {words}")

    def plug(self, bridge: str, *addresses: str, rate: str = "") -> None:
        """Adds the next of eth0, eth1 and so on. Its other end is NAME-eth0, and so on."""
        inner = f"eth{self.ports}"
        outer = f"{self.name}-{inner}"
        self.ports += 1
        peer = f"peer name {inner} netns {self.name}"
        ip(f"link add name {outer} master {bridge} up type veth {peer}")
        for address in addresses:
            self.ip(f"address add {address} dev {inner}{' nodad' * (':' in address)}")
        self.ip(f"link set {inner} up")
        for tc, device in [(f"tc -n {self.name}", inner), ("tc", outer)] if rate else []:
            shape = f"{tc} qdisc add dev {device} root tbf rate {rate} burst 128k latency 20ms"
            subprocess.run(shape.split(), check=True)


class Cluster:
    def __init__(self) -> None:
        if not Path("/run/isolated").exists():
            raise RuntimeError("this changes the network, so it must run under scripts/isolated")
        self.hosts: list[Host] = []
        self.bridges: list[str] = []

    def bridge(self) -> str:
        self.bridges.append(f"bridge{len(self.bridges)}")
        ip(f"link add name {self.bridges[-1]} up type bridge")
        return self.bridges[-1]

    def host(self) -> Host:
        host = Host(f"host{len(self.hosts)}")
        ip(f"netns add {host.name}")
        host.ip("link set lo up")
        self.hosts.append(host)
        return host

    def lan(self, hosts: int, rate: str = "") -> list[Host]:
        """Host i has 10.0.0.(i + 1)."""
        bridge = self.bridge()
        for index in range(hosts):
            self.host().plug(bridge, f"10.0.0.{index + 1}/24", rate=rate)
        return self.hosts

    def close(self) -> None:
        for host in self.hosts:
            for port in range(host.ports):
                ip(f"link delete {host.name}-eth{port}")
            ip(f"netns delete {host.name}")
        for bridge in self.bridges:
            ip(f"link delete {bridge}")


def start_ranks(
    hosts: Sequence[Host], command: Sequence[object], settings: Mapping[str, str] | None = None
) -> "list[subprocess.Popen[str]]":
    """Rank r runs on hosts[r], and they meet through a directory."""
    job = {"ALLFOLD_JOB": "job", "ALLFOLD_SIZE": str(len(hosts)), "ALLFOLD_JOIN": "/run/join"}
    return [
        subprocess.Popen(
            host.command(*command),
            env=os.environ | job | {"ALLFOLD_RANK": str(rank)} | dict(settings or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, host in enumerate(hosts)
    ]
