"""CURVE keys: a folder with one pair for whoever binds and one for whoever connects."""

from pathlib import Path

import zmq.auth

from adaptive_nv.errors import InputError

ROLES = ("server", "client")


def generate_keys(folder: Path) -> None:
    if any(folder.glob("*.key*")):
        raise InputError(f"{folder} already holds keys, and replacing them would lock their users out")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for role in ROLES:
        # Made first, so that the secret is never readable by others.
        (folder / f"{role}.key_secret").touch(mode=0o600)
        zmq.auth.create_certificates(folder, role)


def public_key(folder: Path, role: str) -> bytes:
    return _load(folder / f"{role}.key")[0]


def key_pair(folder: Path, role: str) -> tuple[bytes, bytes]:
    """The public key and the secret one."""
    path = folder / f"{role}.key_secret"
    public, secret = _load(path)
    if secret is None or len(secret) != len(public):
        raise InputError(f"{path} holds no secret key")
    return public, secret


def _load(path: Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(path)
    except (OSError, ValueError):
        raise InputError(f"cannot read the key {path}; `adaptive-nv keygen` makes the folder") from None
    if len(public) != 40:
        raise InputError(f"the key {path} is damaged")
    return public, secret
