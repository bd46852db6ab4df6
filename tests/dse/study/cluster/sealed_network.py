"""Runs a command on a network that looks real and leads nowhere, and reports what the command did there.

This file runs as the first process of new namespaces, so all that it starts ends with it. Beside loopback there is one
interface, which has the default route and the name server. It is a tunnel, and its far end is a file that is read here.
"""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

NEAR_END, FAR_END = "192.0.2.1", "192.0.2.2"  # From the range that is reserved for documentation.
TEMP = "/dev/shm"  # It gets an empty file system, and is short enough for Ray's sockets.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000  # From linux/if_tun.h.
PROTOCOLS = {socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp"}


class Seen(NamedTuple):
    status: int
    output: str
    listeners: dict[str, list[str]]  # For each address, the programs that listened on it.
    packets: list[str]  # Those sent off loopback, as "tcp 192.0.2.2:80".
    processes_left: list[str]
    files_left: list[str]


def unshare_command(missing_tool, *programs):
    """The start of a command line that runs the rest in new network, PID and mount namespaces."""
    for program in (*programs, "ip", "unshare"):
        if not shutil.which(program):
            missing_tool(f"{program} is not installed")
    user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
    command = ["unshare", *user, "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing_tool("namespaces cannot be made here")
    return command


def run_sealed(missing_tool, folder, *command, **settings):
    """Runs `command` in `folder`, with `settings` added to its environment."""
    unshare = unshare_command(missing_tool)
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        missing_tool("tunnels cannot be made here")
    # A proxy on loopback would hide a request from the tunnel.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[4]), "TMPDIR": TEMP, "MLFLOW_TRACKING_URI": ""}
    watcher = subprocess.run(
        [*unshare, sys.executable, __file__, *map(str, command)],
        cwd=folder,
        env=environment | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert watcher.returncode == 0, watcher.stderr
    return Seen(**json.loads(watcher.stdout), output=watcher.stderr)


def build_network():
    """Returns the far end of the tunnel."""
    assert os.getpid() == 1, "this would change the machine's own network"
    tunnel = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", b"outward", IFF_TUN | IFF_NO_PI))
    script = f"""
        ip link set lo up
        ip address add {NEAR_END} peer {FAR_END} dev outward
        ip link set outward up
        ip route add default dev outward
        if [ -d /proc/sys/net/ipv6 ]; then
          ip address add 2001:db8::1/64 dev outward nodad
          ip -6 route add default dev outward
        fi
        mount -t tmpfs tmpfs {TEMP}
        echo 'nameserver {FAR_END}\noptions timeout:1 attempts:1' > {TEMP}/resolv.conf
        echo 'hosts: files dns' > {TEMP}/nsswitch.conf
        for name in resolv.conf nsswitch.conf; do mount --bind {TEMP}/$name /etc/$name; done
        mount -t tmpfs tmpfs {TEMP}
    """
    subprocess.run(["sh", "-ec", script], check=True)
    return tunnel


def packets_in(tunnel):
    """TCP and UDP only: the kernel sends other packets of its own accord."""
    with contextlib.suppress(BlockingIOError):
        while packet := os.read(tunnel, 65536):
            if packet[0] >> 4 == 4:
                protocol, host, header_bytes = packet[9], socket.inet_ntoa(packet[16:20]), 4 * (packet[0] & 15)
            else:
                protocol, host, header_bytes = packet[6], socket.inet_ntop(socket.AF_INET6, packet[24:40]), 40
            if protocol in PROTOCOLS:
                yield f"{PROTOCOLS[protocol]} {host}:{int.from_bytes(packet[header_bytes + 2 : header_bytes + 4])}"


def listening_now():
    for found in psutil.net_connections():
        if found.status == psutil.CONN_LISTEN or (found.type == socket.SOCK_DGRAM and not found.raddr):
            yield found.laddr.ip.removeprefix("::ffff:"), name_of(found.pid) if found.pid else None


def name_of(pid):
    """None for a process that has ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.name()


def watch(command):
    tunnel, listeners = build_network(), {}
    process = subprocess.Popen(command, stdout=sys.stderr)
    while process.poll() is None:
        for address, program in listening_now():
            listeners.setdefault(address, set()).add(program)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    return {
        "status": process.returncode,
        "processes_left": list(filter(None, (name_of(pid) for pid in psutil.pids() if pid != 1))),
        "files_left": os.listdir(TEMP),
        "listeners": {address: sorted(filter(None, programs)) for address, programs in listeners.items()},
        "packets": sorted(set(packets_in(tunnel))),
    }


if __name__ == "__main__":
    print(json.dumps(watch(sys.argv[1:])))
