"""Creates a group's communicators through PyTorch's store.

The store may hold the entries of earlier attempts, which ended at any point: torchrun keeps one
store across restarts. So no entry is trusted to be current unless its name derives from a public
key that the reader has just generated:

1. Each rank writes its public key to `hello/<rank>`.
2. Rank 0 answers every key that it finds, current or stale, in `<hash of that key>/reply`, with its
   own public key and the encrypted session key.
3. Each rank confirms in `<hash of rank 0's key>/confirm/<rank>`. Rank 0 repeats step 2 until all
   have. The all-gathers of allfold.init then run under that prefix, encrypted."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import allfold

from ._encryption import PUBLIC_KEY_BYTES, KeyPair, apply_keystream

MAX_POLL_SECONDS = 0.1


def format_prefix(public_key: bytes) -> str:
    return f"allfold/{hashlib.sha256(public_key).hexdigest()[:32]}"


class StoreExchange:
    def __init__(
        self, store: Any, rank: int, global_ranks: Sequence[int], timeout: timedelta
    ) -> None:
        self._store, self._rank, self._global_ranks = store, rank, global_ranks
        self._timeout = timeout
        self._hello_entries = self._list_entries("allfold/hello")
        self._written_entries: set[str] = set()
        self._prefix, self._session_key = "", b""
        self._round_count = 0

    def _list_entries(self, prefix: str) -> list[str]:
        return [f"{prefix}/{rank}" for rank in range(len(self._global_ranks))]

    def _write_entry(self, entry: str, value: bytes) -> None:
        self._written_entries.add(entry)
        self._store.set(entry, value)

    def _create_timeout_error(self, rank_entries: list[str]) -> allfold.TimeoutError:
        """Names the ranks whose entry is missing, or else rank 0, which has not replied."""
        pairs = zip(self._global_ranks, rank_entries, strict=True)
        absent = [rank for rank, entry in pairs if not self._store.check([entry])]
        absent = absent or [self._global_ranks[0]]
        return allfold.TimeoutError(
            f"timed out after {self._timeout.total_seconds():g} s waiting for "
            f"{'rank' if len(absent) == 1 else 'ranks'} {str(absent[:8])[1:-1]} to join"
        )

    def _read_entries(self, entries: list[str], rank_entries: list[str]) -> list[bytes]:
        try:
            self._store.wait(entries, self._timeout)
        except RuntimeError as error:
            raise self._create_timeout_error(rank_entries) from error
        return list(self._store.multi_get(entries))

    def _send_session_key(self, key_pair: KeyPair) -> None:
        self._prefix = format_prefix(key_pair.public_key)
        self._session_key = secrets.token_bytes(32)
        confirm_entries = self._list_entries(f"{self._prefix}/confirm")
        self._write_entry(confirm_entries[0], b"1")
        start_time = time.monotonic()
        while True:
            for public_key in self._read_entries(self._hello_entries, self._hello_entries)[1:]:
                entry = f"{format_prefix(public_key)}/reply"
                if entry not in self._written_entries:
                    shared_key = key_pair.derive_shared_key(public_key)
                    ciphertext = apply_keystream(self._session_key, shared_key, entry)
                    self._write_entry(entry, key_pair.public_key + ciphertext)
            elapsed = time.monotonic() - start_time
            time.sleep(min(elapsed / 8, MAX_POLL_SECONDS))
            if self._store.check(confirm_entries):
                return
            if elapsed > self._timeout.total_seconds():
                raise self._create_timeout_error(confirm_entries)

    def _receive_session_key(self, key_pair: KeyPair) -> None:
        entry = f"{format_prefix(key_pair.public_key)}/reply"
        (reply,) = self._read_entries([entry], self._hello_entries)
        public_key, ciphertext = reply[:PUBLIC_KEY_BYTES], reply[PUBLIC_KEY_BYTES:]
        self._prefix = format_prefix(public_key)
        self._write_entry(f"{self._prefix}/confirm/{self._rank}", b"1")
        shared_key = key_pair.derive_shared_key(public_key)
        self._session_key = apply_keystream(ciphertext, shared_key, entry)

    def gather_bytes(self, local: bytes) -> bytes:
        if not self._round_count:
            key_pair = KeyPair()
            self._write_entry(self._hello_entries[self._rank], key_pair.public_key)
            (self._receive_session_key if self._rank else self._send_session_key)(key_pair)
        self._round_count += 1
        entries = self._list_entries(f"{self._prefix}/{self._round_count}")
        local_entry = entries[self._rank]
        self._write_entry(local_entry, apply_keystream(local, self._session_key, local_entry))
        is_first = self._round_count == 1  # rank 0 writes it only after all have confirmed
        rank_entries = self._list_entries(f"{self._prefix}/confirm") if is_first else entries
        values = zip(self._read_entries(entries, rank_entries), entries, strict=True)
        return b"".join(apply_keystream(data, self._session_key, entry) for data, entry in values)

    def delete_entries(self) -> None:
        for entry in self._written_entries:
            self._store.delete_key(entry)


def create_communicators(
    store: Any, rank: int, size: int, timeout: timedelta, name: str, global_ranks: Sequence[int]
) -> tuple[allfold.Communicator, allfold.Communicator]:
    """Returns a communicator for collectives and one for messages, so that a thread that waits in
    a collective does not keep another from sending. The default group has no `global_ranks`."""
    exchange = StoreExchange(store, rank, global_ranks or range(size), timeout)
    comm = allfold.init(
        timeout=timeout.total_seconds(),
        rank=rank,
        size=size,
        exchange=exchange.gather_bytes,
        name=name if global_ranks else None,
        global_ranks=global_ranks or None,
    )
    exchange.delete_entries()
    return comm, comm.duplicate()  # after which rank 0 may go, and take the store with it
