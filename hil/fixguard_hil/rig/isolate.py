"""Runs an autopilot simulator where it can reach nothing but the rig.

They listen and broadcast on every interface, at fixed ports. As a script, this enters a network
namespace with only a loopback, hands UDP sockets of it back to the rig, and becomes the simulator.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

SOCKETS = 3
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def main(channel: int, isolated: bool, command: list[str]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if isolated:
        if libc.unshare(CLONE_NEWNET) and libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
            sys.exit(
                f"cannot make a network namespace ({os.strerror(ctypes.get_errno())}); in a"
                " container, or on a machine with no vehicle in reach, give --host-network"
            )
        with socket.socket() as probe:
            fcntl.ioctl(probe, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(SOCKETS)]
    with socket.socket(fileno=channel) as rig:
        socket.send_fds(rig, [b"."], [each.fileno() for each in sockets])
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "True", sys.argv[3:])
