"""Passphrases, and everything that is derived from them."""

import os
import unicodedata
from dataclasses import dataclass, field

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from stegoctl.errors import InputError

NONCE = 9
TAG = 16


@dataclass(frozen=True)
class Key:
    """256 secret bits. Make one with `Key.from_passphrase` and reuse it, since that is slow by design."""

    material: bytes = field(repr=False)

    @classmethod
    def from_passphrase(cls, passphrase: str) -> "Key":
        if not passphrase:
            raise InputError("the passphrase is empty")
        # The salt is fixed because the key is what finds the payload: nothing can be read before it.
        text = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
        return cls(Scrypt(b"stegoctl key 1", 32, n=2**16, r=8, p=1).derive(text))

    def derive(self, purpose: str, nonce: bytes = b"") -> "Key":
        return Key(HKDFExpand(hashes.SHA256(), 32, purpose.encode() + b"\0" + nonce).derive(self.material))

    def stream(self, count: int, dtype: str = "u1", row: int = 0, start: int = 0) -> np.ndarray:
        """`count` uniform integers from byte `start`, a multiple of 16. Each `row` is a stream of its own."""
        counter = modes.CTR(row.to_bytes(8, "big") + (start // 16).to_bytes(8, "big"))
        noise = Cipher(algorithms.AES(self.material), counter).encryptor()
        return np.frombuffer(noise.update(bytes(count * np.dtype(dtype).itemsize)), dtype)

    def order(self, count: int, row: int = 0) -> np.ndarray:
        """A permutation of range(count)."""
        return np.argsort(
            self.stream(count, "<u8", row) >> np.uint64(24) << np.uint64(24) | np.arange(count, dtype="u8")
        )

    def scramble(self, blocks: bytes, undo: bool = False) -> bytes:
        """Each 16 bytes through the block cipher. For single blocks that contain a nonce."""
        cipher = Cipher(algorithms.AES(self.material), modes.ECB())
        return (cipher.decryptor() if undo else cipher.encryptor()).update(blocks)

    def seal(self, data: bytes, index: int = 0) -> bytes:
        """Encrypt and authenticate. Use it on a key derived from a fresh nonce, once for each `index`."""
        return AESGCM(self.material).encrypt(index.to_bytes(12, "big"), data, None)

    def unseal(self, sealed: bytes, index: int = 0) -> bytes | None:
        try:
            return AESGCM(self.material).decrypt(index.to_bytes(12, "big"), sealed, None)
        except InvalidTag:
            return None


PUBLIC = Key(bytes(32))
KeyInput = str | Key | None


def from_key_file(text: str) -> str:
    """The passphrase without what editors add to a file."""
    return text.removeprefix("\ufeff").rstrip("\r\n").replace("\r\n", "\n")


def as_key(key: KeyInput) -> Key:
    return PUBLIC if key is None else key if isinstance(key, Key) else Key.from_passphrase(key)


def fresh_nonce() -> bytes:
    return os.urandom(NONCE)
