"""Jobs on hosts that are network namespaces, each with its own addresses, routes and name."""

import subprocess
import unittest
from pathlib import Path

from cluster import Cluster, ip, start_ranks
from tool import BUILD, allfold

RANK = BUILD / "tests" / "rank"


def name_hosts(text):
    Path("/run/hosts").write_text("127.0.0.1 localhost\n" + text)
    subprocess.run(["mount", "--bind", "/run/hosts", "/etc/hosts"], check=True)


def outputs(ranks):
    return [rank.communicate(timeout=60)[0] for rank in ranks]


class OnCluster(unittest.TestCase):
    def setUp(self):
        self.cluster = Cluster()
        self.addCleanup(self.cluster.close)
        name_hosts("")

    def lan_of(self, *addresses):
        bridge = self.cluster.bridge()
        for own in addresses:
            self.cluster.host().plug(bridge, *own.split())
        return self.cluster.hosts

    def assert_job(self, hosts, addresses, **settings):
        """`addresses` are where the hosts of the cluster must listen."""
        wanted = [
            f"{rank}/{len(hosts)} on {len(addresses)} hosts at "
            f"{addresses[self.cluster.hosts.index(host)]}\n"
            for rank, host in enumerate(hosts)
        ]
        self.assertEqual(outputs(start_ranks(hosts, [RANK], settings)), wanted)
        self.assertEqual(list(Path("/run/join").iterdir()), [])

    def assert_all_fail(self, ranks, pattern):
        for output in outputs(ranks):
            self.assertRegex(output, pattern)


LAN = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]


class Layouts(OnCluster):
    def test_three_two_and_two_ranks_with_each_algorithm(self):
        a, b, c = self.cluster.lan(3)
        for algorithm in ("auto", "doubling", "halving", "direct"):
            self.assert_job([a, a, a, b, b, c, c], LAN, ALLFOLD_ALGORITHM=algorithm)

    def test_interleaved_ranks(self):
        a, b, c = self.cluster.lan(3)
        self.assert_job([a, b, c, a, b, c, a], LAN)

    def test_ucx_between_hosts_and_memory_within(self):
        a, b, c = self.cluster.lan(3)
        self.assert_job([a, a, a, b, b, c, c], LAN, ALLFOLD_LINK="shm,ucx", UCX_TLS="tcp")

    def test_only_memory_is_refused(self):
        ranks = start_ranks(self.cluster.lan(2), [RANK], {"ALLFOLD_LINK": "shm"})
        self.assert_all_fail(ranks, "ALLFOLD_LINK is shm, but the ranks are on several hosts")
        Path(*Path("/run/join").iterdir()).unlink()


class Addresses(OnCluster):
    """In all but the first, a host's name resolves to nothing."""

    def test_names_that_resolve_to_loopback(self):
        name_hosts("127.0.1.1 host0 host1 host2\n")
        self.assert_job(self.cluster.lan(3), LAN)

    def test_only_ipv6(self):
        hosts = self.lan_of("fd00::1/64", "fd00::2/64", "fd00::3/64")
        self.assert_job([*hosts, hosts[0]], ["[fd00::1]", "[fd00::2]", "[fd00::3]"])

    def test_one_host_lacks_ipv4(self):
        hosts = self.lan_of("10.0.0.1/24 fd00::1/64", "10.0.0.2/24 fd00::2/64", "fd00::3/64")
        self.assert_job(hosts, ["[fd00::1]", "[fd00::2]", "[fd00::3]"])

    def test_one_host_lacks_ipv6(self):
        hosts = self.lan_of("10.0.0.1/24 fd00::1/64", "10.0.0.2/24", "10.0.0.3/24 fd00::3/64")
        self.assert_job(hosts, LAN)

    def test_container_bridges_and_private_links_come_first(self):
        hosts = [self.cluster.host() for _ in LAN]
        cable, lan = self.cluster.bridge(), self.cluster.bridge()
        for index, host in enumerate(hosts):
            host.plug(self.cluster.bridge(), "172.17.0.1/16")
            if index < 2:
                host.plug(cable, f"192.168.9.{index + 1}/24")
            host.plug(lan, f"{LAN[index]}/24")
        self.assert_job(hosts, LAN)

    def test_hosts_behind_a_router(self):
        hosts = [self.cluster.host() for _ in range(2)]
        router = self.cluster.host()
        for index, host in enumerate(hosts):
            bridge = self.cluster.bridge()
            host.plug(self.cluster.bridge(), f"172.{17 + index}.0.1/16")
            host.plug(bridge, f"10.{index}.0.2/24")
            router.plug(bridge, f"10.{index}.0.1/24")
            host.ip(f"route add default via 10.{index}.0.1")
        forward = "echo 1 >/proc/sys/net/ipv4/ip_forward"
        subprocess.run(router.command("sh", "-c", forward), check=True)
        self.assert_job(hosts, ["10.0.0.2", "10.1.0.2"])

    def test_the_interface_can_be_named(self):
        hosts = self.cluster.lan(2)
        second = self.cluster.bridge()
        for index, host in enumerate(hosts):
            host.plug(second, f"10.9.0.{index + 1}/24")
        self.assert_job(hosts, LAN[:2])
        self.assert_job(hosts, ["10.9.0.1", "10.9.0.2"], ALLFOLD_INTERFACE=" ETH1\r")


class Trouble(OnCluster):
    def tearDown(self):
        for stale in Path("/run/join").iterdir():
            stale.unlink()

    def test_hosts_without_a_common_family(self):
        ranks = start_ranks(self.lan_of("10.0.0.1/24", "fd00::2/64"), [RANK])
        self.assert_all_fail(ranks, "rank 0: no address .* ALLFOLD_INTERFACE")

    def test_an_interface_that_one_host_lacks(self):
        hosts = self.cluster.lan(2)
        hosts[0].plug(self.cluster.bridge(), "10.9.0.1/24")
        ranks = start_ranks(hosts, [RANK], {"ALLFOLD_INTERFACE": "eth1"})
        self.assert_all_fail(ranks, 'rank 1: ALLFOLD_INTERFACE is "eth1", but this host has no')

    def test_a_dead_cable_names_both_ends(self):
        hosts = self.cluster.lan(2)
        ip("link set host1-eth0 nomaster")
        ends = r"rank (0 at 10.0.0.1|1 at 10.0.0.2):\d+"
        self.assert_all_fail(start_ranks(hosts, [RANK]), f"between {ends} and {ends}: No route")

    def test_a_host_is_cut_off(self):
        a, b, c = self.cluster.lan(3)
        ranks = start_ranks([a, a, a, b, b, c, c], [RANK, 100000])
        for rank in ranks:
            rank.stdout.readline()
        ip("link set host2-eth0 nomaster")
        self.assert_all_fail(ranks[:5], r"status 6: .*rank [56] at 10.0.0.3:")
        self.assert_all_fail(ranks[5:], r"status 6: .*rank [0-4] at 10.0.0.[12]:")

    def test_a_rank_is_killed(self):
        a, b, c = self.cluster.lan(3)
        ranks = start_ranks([a, a, a, b, b, c, c], [RANK, 100000])
        for rank in ranks:
            rank.stdout.readline()
        ranks[4].kill()
        ranks.pop(4).communicate()
        self.assert_all_fail(ranks, r"status 6: allreduce \(call \d+\): rank 4 has died or exited")


class SharedMemory(unittest.TestCase):
    def test_dev_shm_is_full_or_read_only(self):
        for options in ("size=4k,nr_inodes=1", "ro"):
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", "/dev/shm"], check=True)
            self.addCleanup(subprocess.run, ["umount", "/dev/shm"], check=True)
            self.assertRaises(OSError, Path("/dev/shm/file").touch)
            self.assertEqual(allfold("run", "-n", 3, RANK).stdout.count("/3 on 1 hosts"), 3)
