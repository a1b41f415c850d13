"""Diffie-Hellman key agreement, so that the job's key never appears in PyTorch's store.

It uses only the standard library, since a job on one host does not need libsodium."""

import hashlib
import secrets

PRIME = int(  # the 2048-bit MODP group of RFC 3526, whose generator is 2
    "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74"
    "020BBEA63B139B22514A08798E3404DDEF9519B3CD3A431B302B0A6DF25F1437"
    "4FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED"
    "EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF05"
    "98DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356208552BB"
    "9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3B"
    "E39E772C180E86039B2783A2EC07A28FB5C55DF06F4C52C9DE2BCBF695581718"
    "3995497CEA956AE515D2261898FA051015728E5A8AACAA68FFFFFFFFFFFFFFFF",
    16,
)
PUBLIC_KEY_BYTES = 256


class KeyPair:
    def __init__(self) -> None:
        self._exponent = secrets.randbits(256)
        self.public_key = pow(2, self._exponent, PRIME).to_bytes(PUBLIC_KEY_BYTES)

    def derive_shared_key(self, peer_public_key: bytes) -> bytes:
        secret = pow(int.from_bytes(peer_public_key), self._exponent, PRIME)
        return hashlib.sha256(secret.to_bytes(PUBLIC_KEY_BYTES)).digest()


def apply_keystream(data: bytes, key: bytes, nonce: str) -> bytes:
    """Encrypts or decrypts `data`. Each pair of `key` and `nonce` may encrypt only one text."""
    keystream = hashlib.shake_256(key + nonce.encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
