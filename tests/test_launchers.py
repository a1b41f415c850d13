"""A C program under the real launchers, with no setting but where a launcher has no PMIx."""

import os
import subprocess
import time
from pathlib import Path

from test_cluster import LAN, RANK, OnCluster, name_hosts
from tool import BUILD, TOOL, run, succeed

PEERS = BUILD / "peers"
OPEN_MPIS = ["/usr/bin/mpirun.openmpi", PEERS / "openmpi/bin/mpirun"]
MPICHS = ["/usr/bin/mpirun.mpich", PEERS / "mpich/bin/mpiexec"]
TORCHRUN = [PEERS / "python/bin/torchrun", "--no-python"]
ANYONE = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc"]
JOIN = {"ALLFOLD_JOIN": "/run/join"}

# Stands in for ssh. Hosts would not share a temporary folder.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
mkdir -p "/run/$host"
exec ip netns exec "$host" env TMPDIR="/run/$host" unshare --uts sh -c "hostname $host; $*"
"""


def start(command, **settings):
    return subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def local(size):
    return [f"{rank}/{size} on 1 hosts at nowhere" for rank in range(size)]


def spread(*hosts):
    count = len(set(hosts))
    return [f"{r}/{len(hosts)} on {count} hosts at {LAN[host]}" for r, host in enumerate(hosts)]


class UnderLauncher(OnCluster):
    def setUp(self):
        super().setUp()
        self.hosts = self.cluster.lan(3)
        name_hosts("".join(f"{address} host{i}\n" for i, address in enumerate(LAN)))
        Path("/run/remote").write_text(REMOTE_SHELL)
        Path("/run/remote").chmod(0o700)

    def launch(self, *command, host=0, **settings):
        return start(self.hosts[host].command(*command, RANK), **settings)

    def assert_lines(self, launchers, wanted):
        results = [launcher.communicate(timeout=120) for launcher in launchers]
        lines = sorted(line for output, _ in results for line in output.splitlines())
        self.assertEqual(lines, sorted(wanted), results)
        self.assertEqual({launcher.returncode for launcher in launchers}, {0}, results)

    def assert_two_at_once(self, *command):
        self.assert_lines([self.launch(*command) for _ in range(2)], 2 * local(3))

    def assert_refusal(self, launcher, text):
        self.assertIn(text, launcher.communicate(timeout=120)[0])


class Mpi(UnderLauncher):
    def test_open_mpi_on_one_host(self):
        for mpirun in OPEN_MPIS:
            self.assert_two_at_once(
                "sh", "-c", 'TMPDIR=$(mktemp -d -p /run) exec "$@"', "-", mpirun, *ANYONE, "-n", 3
            )

    def test_open_mpi_on_three_hosts(self):
        for mpirun, agent in zip(
            OPEN_MPIS, ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"], strict=True
        ):
            job = self.launch(
                mpirun, *ANYONE, "-n", 7, "-H", "host0:3,host1:2,host2:2", **{agent: "/run/remote"}
            )
            self.assert_lines([job], spread(0, 0, 0, 1, 1, 2, 2))

    def test_mpich_on_one_host(self):
        for mpiexec in MPICHS:
            self.assert_two_at_once(mpiexec, "-n", 3)

    def test_mpich_on_three_hosts(self):
        remote = ["-launcher", "ssh", "-launcher-exec", "/run/remote"]
        command = [MPICHS[1], *remote, "-hosts", "host0,host1,host2", "-n", 5]
        self.assert_refusal(self.launch(*command), "set ALLFOLD_JOIN")
        self.assert_lines([self.launch(*command, **JOIN)], spread(0, 1, 2, 0, 1))


class Isolation(UnderLauncher):
    def start_sum(self, *command, value=1, **settings):
        return start(self.hosts[0].command(*command, RANK, "--sum", value), **settings)

    def assert_jobs_stay_apart(self, *command, wrapper=(), **settings):
        """Rank 1 of the first job and rank 0 of the second are late, so the others could mix."""
        script = '[ "$PMI_RANK" != "$0" ] || sleep 0.5; exec "$@"'
        jobs = [
            self.start_sum(*command, *wrapper, "sh", "-c", script, late, value=value, **settings)
            for late, value in [(1, 1), (0, 100)]
        ]
        self.assert_lines(jobs, ["0/2 2", "1/2 2", "0/2 200", "1/2 200"])

    def test_prterun(self):
        prterun = [PEERS / "openmpi/bin/prterun", *ANYONE, "-n"]
        self.assert_lines([self.start_sum(*prterun, 2)], ["0/2 2", "1/2 2"])
        self.assert_lines([self.start_sum(*prterun, 1)], ["0/1 1"])

    def test_a_stale_size_of_one_is_ignored(self):
        torch = {"RANK": "0", "WORLD_SIZE": "1"}
        own = {"ALLFOLD_RANK": "0", "ALLFOLD_SIZE": "1", "ALLFOLD_JOB": "stale"}
        prterun = [PEERS / "openmpi/bin/prterun", *ANYONE]
        for launcher in [[OPEN_MPIS[1], *ANYONE], prterun, [MPICHS[1]]]:
            for stale in (torch, own):
                self.assert_lines([self.start_sum(*launcher, "-n", 2, **stale)], ["0/2 2", "1/2 2"])

    def test_mpich_with_a_pmi_port_is_refused(self):
        job = self.start_sum(MPICHS[1], "-pmi-port", "-n", 2)
        self.assert_refusal(job, "does not tell the number of ranks")

    def test_mpich_jobs_with_ranks_in_pid_namespaces_stay_apart(self):
        for mpiexec in MPICHS:
            self.assert_jobs_stay_apart(mpiexec, "-n", 2, wrapper=NEW_PID_NAMESPACE)
            self.assert_jobs_stay_apart(*NEW_PID_NAMESPACE, mpiexec, "-n", 2)

    def test_mpich_jobs_with_one_directory_stay_apart(self):
        remote = ["-launcher", "ssh", "-launcher-exec", "/run/remote", "-hosts", "host0,host1"]
        self.assert_jobs_stay_apart(MPICHS[1], *remote, "-n", 2, **JOIN)
        hidden = self.start_sum(MPICHS[1], *remote, "-n", 2, *NEW_PID_NAMESPACE, **JOIN)
        self.assert_refusal(hidden, "set ALLFOLD_JOB")


class MemoryLimit(UnderLauncher):
    def test_alloc_past_a_mock_cgroup_limit_is_refused(self):
        script = (
            "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory && "
            'echo $0 | tee memory.max > memory/memory.limit_in_bytes && exec "$@"'
        )
        command = [TOOL, "run", "-n", 2, BUILD / "examples/allreduce"]  # it allocates 16 MiB
        refused = run("unshare", "--mount", "sh", "-c", script, 16 << 20, *command)
        self.assertIn("would pass the cgroup's memory limit", refused.stderr)
        succeed("unshare", "--mount", "sh", "-c", script, 64 << 20, *command)


class Torch(UnderLauncher):
    def test_one_host(self):
        self.assert_two_at_once(*TORCHRUN, "--standalone", "--nproc-per-node", 3)

    def test_two_hosts(self):
        command = [*TORCHRUN, "--nnodes", 2, "--nproc-per-node", 2, "--master-addr", LAN[0]]
        jobs = [self.launch(*command, "--node-rank", i, host=i, **JOIN) for i in range(2)]
        self.assert_lines(jobs, spread(0, 0, 1, 1))

    def test_the_back_end_on_two_hosts_needs_no_setting(self):
        program = (
            "import os, torch, torch.distributed as dist, allfold.torch\n"
            "dist.init_process_group('allfold')\n"
            "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))\n"
            "model(torch.tensor([[1e8, 1.0, -1e8, 1.0][dist.get_rank()]])).backward()\n"
            "pair = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0]\n"
            "dist.all_reduce(x := torch.tensor(dist.get_rank()), group=pair)\n"
            "os.write(1, f'{model.module.weight.grad.item()} {x.item()}\\n'.encode())\n"
        )
        command = [*TORCHRUN, "--nnodes", 2, "--nproc-per-node", 2, "--master-addr", LAN[0]]
        python = [PEERS / "python/bin/python", "-c", program]
        jobs = [start(self.hosts[i].command(*command, "--node-rank", i, *python)) for i in range(2)]
        self.assert_lines(jobs, ["0.0 2", "0.0 4"] * 2)


SLURM_CONF = """ClusterName=test
SlurmctldHost=host0
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
TmpFS=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmctldPidFile=/run/slurm/controller.pid
NodeName=host[0-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm(UnderLauncher):
    def setUp(self):
        super().setUp()
        for host in self.hosts:
            Path("/run/slurm", host.name).mkdir(parents=True)
        Path("/run/slurm.conf").write_text(SLURM_CONF)
        Path("/run/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which is then not used
        os.environ["SLURM_CONF"] = "/run/slurm.conf"
        daemons = [self.hosts[0].command("slurmctld", "-D", "-i")]
        daemons += [host.command("slurmd", "-D") for host in self.hosts]
        for command in daemons:
            daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            self.addCleanup(daemon.wait)
            self.addCleanup(daemon.kill)
        deadline = time.monotonic() + 30
        while run(*self.hosts[0].command("sinfo", "-h", "-o", "%D %t")).stdout != "3 idle\n":
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.2)

    def test_one_and_three_nodes(self):
        for mpi in ("none", "pmi2", "pmix"):
            self.assert_two_at_once("srun", f"--mpi={mpi}", "-w", "host1", "-n", 3)
        three = ["srun", "-N", 3, "--ntasks-per-node", 2, "--distribution=cyclic"]
        wanted = spread(0, 1, 2, 0, 1, 2)
        self.assert_refusal(self.launch(*three, "--mpi=none"), "or use srun --mpi=pmix")
        self.assert_lines([self.launch(*three, "--mpi=none", **JOIN)], wanted)
        self.assert_lines([self.launch(*three, "--mpi=pmix")], wanted)
