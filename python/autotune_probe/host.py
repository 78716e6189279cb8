"""The kernel's figures for the memory of this process and of this machine."""

import contextlib
import posix


def figure(file: str, name: str) -> int:
    """In bytes, from a file in `/proc`. Zero where the kernel does not give it."""
    with contextlib.suppress(OSError, ValueError):
        # Beneath `os` and `open`, which the probe or the script may have patched.
        descriptor = posix.open(f"/proc/{file}", posix.O_RDONLY)
        try:
            words = posix.read(descriptor, 1 << 14).split()
        finally:
            posix.close(descriptor)
        return int(words[words.index(f"{name}:".encode()) + 1]) << 10
    return 0


def resident_bytes() -> int:
    return figure("self/status", "VmRSS")


def is_short(grown_bytes: int, limit: int) -> bool:
    """Without a limit to test, there is no reason to fill this machine."""
    total, available = figure("meminfo", "MemTotal"), figure("meminfo", "MemAvailable")
    return grown_bytes > (available if 0 < limit < total else min(available, total // 4))
