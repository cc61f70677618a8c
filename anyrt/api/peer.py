"""Which Unix user holds the other end of a loopback connection. See sock_diag(7)."""

import socket
import struct

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_OPEN_STATES = (1, 4, 5)  # ESTABLISHED; FIN_WAIT1 and FIN_WAIT2, once it has finished sending
_ANY_STATE = 2**32 - 1
_NO_COOKIE = b"\xff" * 8

_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBBxI")  # inet_diag_req_v2, up to its socket id
_ENDS = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid
_ANSWER = struct.Struct("=xB2x48x12xII")  # inet_diag_msg: state, uid, inode


def peer_uid(peer: tuple[str, int], local: tuple[str, int]) -> int | None:
    """The owner of the IPv4 socket at `peer` that is connected to `local`, if that is certain."""
    request = _REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, 0, _ANY_STATE)
    request += _ENDS.pack(
        peer[1], local[1], socket.inet_aton(peer[0]), socket.inet_aton(local[0]), _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + request)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)  # the kernel answers within `send`
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that its owner has closed has no inode, and reads as root's.
    return int(uid) if state in _OPEN_STATES and inode != 0 else None
