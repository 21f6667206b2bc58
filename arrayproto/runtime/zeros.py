"""Address space that reads as zeros, and for which the system sets aside next to no memory."""

import ctypes
import mmap
import sys

import numpy as np

if sys.platform == "win32":
    _SMALLEST_PIECE, _MOST_PIECES, _ATTEMPTS = 2**22, 4096, 8
    _MEM_RESERVE, _MEM_RELEASE, _PAGE_NOACCESS, _PAGE_READONLY = 0x2000, 0x8000, 1, 2
    _FILE_MAP_READ, _PAGING_FILE = 4, -1

    def _call(name: str, *words: int) -> int:
        function = ctypes.windll.kernel32[name]
        function.restype = ctypes.c_size_t
        return int(function(*map(ctypes.c_size_t, words)))

    def _fill(section: int, starts: range) -> bool:
        """Map a section at each address, or else at none."""
        for start in starts:
            if not _call("MapViewOfFileEx", section, _FILE_MAP_READ, 0, 0, 0, start):
                for mapped in range(starts.start, start, starts.step):
                    _call("UnmapViewOfFile", mapped)
                return False
        return True

    def map_zeros(size: int) -> tuple[int, object]:
        """Return the address of `size` bytes, a power of two, and what keeps them mapped.

        Windows charges all readable memory against its commit limit, even if none is touched.
        So one small section is mapped over and over. It stays for as long as the process.
        """
        if size > sys.maxsize:
            raise OverflowError(size)
        piece = min(max(size // _MOST_PIECES, _SMALLEST_PIECE), size)
        high, low = divmod(piece, 2**32)
        section = _call("CreateFileMappingW", _PAGING_FILE, 0, _PAGE_READONLY, high, low, 0)
        try:
            # Another thread may take some of the range between its release and the mappings.
            for _ in range(_ATTEMPTS if section else 0):
                if start := _call("VirtualAlloc", 0, size, _MEM_RESERVE, _PAGE_NOACCESS):
                    _call("VirtualFree", start, 0, _MEM_RELEASE)
                    if _fill(section, range(start, start + size, piece)):
                        return start, None
            raise OSError(f"there is no room for {size} bytes")
        finally:
            _call("CloseHandle", section)

else:

    def map_zeros(size: int) -> tuple[int, object]:
        """Return the address of `size` bytes, and what keeps them mapped."""
        zeros = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
        return zeros.ctypes.data, zeros
