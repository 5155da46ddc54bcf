"""A Debian guest in QEMU, with systemd, NVDIMMs and a plain disk, and no network.

    with Guest() as guest:
        guest.boot()
        guest.install_pmwal()
        guest.make_fsdax()
        guest.run("echo kept >/mnt/pmem0/file; sync")
        guest.kill()
        guest.boot()
        assert guest.run("cat /mnt/pmem0/file").stdout == "kept\\n"

Commands, files and forwarded ports share one SSH connection over a virtio port. Killing QEMU drops
the guest's page cache, but not its CPU caches.
"""

import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness import MIB, free_port, system, wait_until
from harness.pmwal import program

# Emulation is slow, and this only bounds how long a failing test takes.
TIMEOUT = 300.0
Command = str | Sequence[system.Argument]


@functools.cache
def image() -> Path:
    builder = Path(__file__).with_name("image.sh")
    return Path(subprocess.check_output([builder], text=True).removesuffix("\n"))


class Guest:
    """Its disks and NVDIMMs start blank, and keep their content from one boot to the next.

    Each NUMA node has one CPU, and the NVDIMMs are dealt out to the nodes in turn. Only the first
    CPU starts online, because on a busy host they spend their time waiting for each other.
    """

    def __init__(
        self, nvdimms: int = 2, nvdimm_mb: int = 256, memory_mb: int = 1024, nodes: int = 1
    ) -> None:
        self.nodes = nodes
        self.directory = Path(tempfile.mkdtemp(prefix="pmwal-vm-", dir=system.DISK))
        self.memory_mb = memory_mb
        self.nvdimms = [self._blank(f"nvdimm{i}", nvdimm_mb) for i in range(nvdimms)]
        self.disk = self._blank("disk", 2048)
        self._root = self.directory / "root.qcow2"
        self._control = self.directory / "control"
        self._forwards: list[list[str]] = []
        self._processes: list[subprocess.Popen[bytes]] = []  # QEMU, then the connection
        overlay = ["-q", "-f", "qcow2", "-F", "raw", "-b", image() / "root.img", self._root]
        subprocess.run(["qemu-img", "create", *overlay], check=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if not os.environ.get("PMWAL_TEST_KEEP"):
            shutil.rmtree(self.directory)

    def _blank(self, name: str, megabytes: int) -> Path:
        path = self.directory / name
        with path.open("wb") as file:
            file.truncate(megabytes * MIB)
        return path

    # Power

    @property
    def running(self) -> bool:
        return bool(self._processes) and self._processes[0].poll() is None

    @property
    def console(self) -> str:
        """What the kernel, QEMU and the connection have printed, over all boots."""
        return system.read_log(self.directory / "console.log")

    def boot(self) -> Self:
        """Returns once commands work. Other services may still be starting."""
        assert not self.running
        port = self.directory / "port"
        self._spawn(self._qemu_command(port))
        self._wait_for(port)
        options = {
            "ProxyCommand": f"socat - UNIX-CONNECT:{port},retry=50,interval=0.1",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "PubkeyAuthentication": "no",
            "KexAlgorithms": "curve25519-sha256",
            # A reply can stay unsent on the port until other traffic comes.
            "ServerAliveInterval": "2",
            "ServerAliveCountMax": "1000",
            "BatchMode": "yes",
            "LogLevel": "ERROR",
        }
        self._spawn(self._ssh("-M", "-N", *(f"-o{key}={value}" for key, value in options.items())))
        self._wait_for(self._control)
        for forward in self._forwards:
            self._open_forward(forward)
        return self

    def kill(self) -> None:
        """Pulls the plug."""
        for process in self._processes:
            process.kill()
            process.wait()
        self._processes.clear()
        for name in ("port", "control"):
            (self.directory / name).unlink(missing_ok=True)

    def shut_down(self) -> None:
        """An orderly shutdown, by systemd."""
        self.run("systemctl poweroff", check=False)
        self._processes[0].wait(TIMEOUT)
        self.kill()

    def reboot(self) -> Self:
        self.shut_down()
        return self.boot()

    def _qemu_command(self, port: Path) -> list[system.Argument]:
        kernel_options = (
            "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off nokaslr no_timer_check"
            " tsc=reliable cryptomgr.notests init_on_alloc=0 page_poison=0 maxcpus=1"
        )
        command: list[system.Argument] = [
            "qemu-system-x86_64",
            *("-accel", "tcg", "-cpu", "max", "-machine", "pc,nvdimm=on"),
            *("-m", f"{self.memory_mb}M,slots=4,maxmem=16G"),
            *("-smp", f"{self.nodes},sockets={self.nodes}"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", image() / "kernel", "-initrd", image() / "initrd"),
            *("-append", kernel_options),
            *("-drive", f"file={self._root},format=qcow2,if=virtio,cache=unsafe"),
            *("-drive", f"file={self.disk},format=raw,if=virtio,cache=unsafe"),
            *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
            *("-chardev", f"socket,id=port,path={port},server=on,wait=on"),
            *("-device", "virtserialport,chardev=port,name=test"),
        ]
        for node in range(self.nodes):
            ram = f"memory-backend-ram,id=ram{node},size={self.memory_mb // self.nodes}M"
            command += ["-object", ram, "-numa", f"node,cpus={node},memdev=ram{node}"]
        for i, path in enumerate(self.nvdimms):
            backend = f"id=memory{i},share=on,mem-path={path},size={path.stat().st_size}"
            command += ["-object", f"memory-backend-file,{backend}"]
            command += ["-device", f"nvdimm,id=nvdimm{i},memdev=memory{i},node={i % self.nodes}"]
        return command

    def _spawn(self, command: Sequence[system.Argument]) -> None:
        # Neither may outlive a test run that is killed.
        words = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
        with (self.directory / "console.log").open("ab") as log:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._processes.append(process)

    def _wait_for(self, socket: Path) -> None:
        def exists() -> bool:
            ended = any(process.poll() is not None for process in self._processes)
            assert not ended, f"the guest did not boot:\n{self.console[-3000:]}"
            return socket.exists()

        try:
            wait_until(exists, "the guest to boot", TIMEOUT)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.console[-3000:]}") from None

    # Commands, files and ports

    def _ssh(self, *options: str) -> list[str]:
        # Of two values ssh takes the first, so without the connection a command fails at once.
        fixed = ["-oProxyCommand=false", "-F", "/dev/null", "-S", str(self._control)]
        return ["ssh", *options, *fixed, "root@guest"]

    def run(
        self,
        command: Command,
        *,
        user: str = "root",
        check: bool = True,
        stdin: str = "",
        timeout: float = TIMEOUT,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a list of words, or a script that stops at its first failure."""
        script = command if isinstance(command, str) else shlex.join(map(str, command))
        line = f"cd /; exec sh -ec {shlex.quote(script)}"
        if user != "root":
            identity = f'--reuid {user} --regid "$(id -g {user})" --init-groups --reset-env'
            line = line.replace("exec", f"exec setpriv {identity}", 1)
        result = subprocess.run(
            [*self._ssh(), line],
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
        if check and result.returncode != 0:
            raise AssertionError(
                f"{script} exited {result.returncode}:\n{result.stdout}{result.stderr}"
            )
        return result

    def wait_until(self, command: Command, *, user: str = "root") -> None:
        """Repeats the command until it succeeds."""
        wait_until(
            lambda: self.run(command, user=user, check=False).returncode == 0, str(command), TIMEOUT
        )

    def write(self, path: str, content: str) -> None:
        self.run(f"cat >{shlex.quote(path)}", stdin=content)

    def copy_in(self, source: Path | str, target: str) -> None:
        """Copies a file or a tree to this full name, durably. Root owns it, and all may read it."""
        source, name = Path(source).resolve(), shlex.quote(target)
        if source.is_dir():
            send = ["tar", "-c", "-C", source, "."]
            receive = f"mkdir -p {name} && tar -x --no-same-owner -C {name}"
        else:
            send = ["cat", source]
            receive = f"cat >{name} && chmod {source.stat().st_mode & 0o777:o} {name}"
        with subprocess.Popen(send, stdout=subprocess.PIPE) as sender:
            line = f"{receive} && chmod -R a+rX {name} && sync"
            subprocess.run([*self._ssh(), line], stdin=sender.stdout, check=True, timeout=TIMEOUT)
        assert sender.returncode == 0, f"could not read {source}"

    def install_pmwal(self) -> None:
        """Puts the program under test on the guest's PATH."""
        self.copy_in(program(), "/usr/local/bin/pmwal")

    def port_to_guest(self, target: int | str) -> int:
        """A loopback port that leads to a port or a Unix socket of the guest, after a boot too."""
        port = free_port()
        address = f"127.0.0.1:{target}" if isinstance(target, int) else target
        self._forwards.append(["-L", f"127.0.0.1:{port}:{address}"])
        self._open_forward(self._forwards[-1])
        return port

    def port_to_host(self, port: int) -> None:
        """Has this port of the guest's loopback lead to the same one of the host's."""
        self._forwards.append(["-R", f"127.0.0.1:{port}:127.0.0.1:{port}"])
        self._open_forward(self._forwards[-1])

    def _open_forward(self, forward: list[str]) -> None:
        subprocess.run(self._ssh("-O", "forward", *forward), check=True, timeout=TIMEOUT)

    # Storage. What these set up comes back by itself after a boot.

    def make_fsdax(self, nvdimm: int = 0, owner: str = "postgres") -> str:
        """Mounts ext4 with DAX on /dev/pmemN, and returns the directory."""
        self._make_namespace(nvdimm, "fsdax")
        return self._mount(f"/dev/pmem{nvdimm}", f"/mnt/pmem{nvdimm}", "dax", owner)

    def make_devdax(self, nvdimm: int = 1, owner: str | None = "postgres") -> str:
        """Returns the device-DAX node. Without an owner, it stays as the kernel made it."""
        name = f"dax{nvdimm}.0"
        if owner:
            self.write(f"/etc/udev/rules.d/99-{name}.rules", f'KERNEL=="{name}", OWNER="{owner}"\n')
            self.run("udevadm control --reload")
        self._make_namespace(nvdimm, "devdax")
        self.run("udevadm settle; sync")
        return f"/dev/{name}"

    def make_disk(self, owner: str = "postgres") -> str:
        """Mounts ext4 on the plain disk, and returns the directory."""
        return self._mount("/dev/vdb", "/mnt/disk", "defaults", owner)

    def _make_namespace(self, nvdimm: int, mode: str) -> None:
        self.wait_until(f"test -e /dev/pmem{nvdimm}")
        self.run(f"udevadm settle; ndctl create-namespace -f -e namespace{nvdimm}.0 --mode={mode}")

    def _mount(self, device: str, directory: str, options: str, owner: str) -> str:
        self.run(f"""
            mkfs.ext4 -q -F -b 4096 -E nodiscard {device}
            mkdir {directory}
            echo '{device} {directory} ext4 {options},x-systemd.device-timeout=0 0 0' >>/etc/fstab
            mount {directory}
            chown {owner}: {directory}
            sync
        """)
        return directory
