"""The formulas of formats.md, with the page's own labels, on what the gate has signed."""

import hmac
import json
import re
from base64 import b64decode
from hashlib import sha256
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pages import blocks
from stage import ROOT

ENTRY, VOTE, CHECKPOINT, TOKEN = blocks("formats", "text")

HEADER, *LINES = map(json.loads, (ROOT / "tests/evidence/bundle.jsonl").read_text().splitlines())
SIGNED = [line["entry"] for line in LINES if "entry" in line]
ENTRIES = [json.loads(signed["text"]) for signed in SIGNED]


def labels(block: str) -> list[bytes]:
    return [json.loads(it).encode() for it in re.findall('"permitslip/.*?"', block)]


def digest(*parts: bytes) -> bytes:
    return sha256(b"".join(parts)).digest()


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def raw(text: str) -> bytes:
    return b64decode(text.removeprefix("ed25519:"))


def keys() -> dict[str, bytes]:
    """Every key that the ledger's changes name, by its id."""
    changes = json.dumps([entry["body"].get("change") for entry in ENTRIES])
    return {digest(raw(it))[:8].hex(): raw(it) for it in re.findall('"(ed25519:.*?)"', changes)}


def verify(key: bytes, signature: bytes, message: bytes) -> None:
    Ed25519PublicKey.from_public_bytes(key).verify(signature, message)


def test_an_entry() -> None:
    [label] = labels(ENTRY)
    for signed, entry in zip(SIGNED, ENTRIES, strict=True):
        hashed = digest(b"\0", label, signed["text"].encode())
        verify(keys()[entry["key_id"]], raw(signed["sig"]), hashed)


def test_a_vote() -> None:
    of_vote, of_ballot = labels(VOTE)
    votes = [entry["body"]["vote"] for entry in ENTRIES if "vote" in entry["body"]]
    votes = [signed for signed in votes if "ed25519" in signed["proof"]]
    assert votes
    for signed in votes:
        assert digest(of_vote, b"\n", canonical(signed["vote"])).hex() in signed["ballot"]
        challenge = digest(of_ballot, b"\n", canonical(signed["ballot"]))
        verify(keys()[signed["vote"]["key_id"]], raw(signed["proof"]["ed25519"]), challenge)


def test_a_checkpoint() -> None:
    form = CHECKPOINT.replace("KEY_ID_OF_THE_FIRST_ENTRY", ENTRIES[0]["key_id"])
    form = re.sub(r"\w*BASE64", r"(\\S+)", form.replace("SIZE", str(len(ENTRIES))))
    last_word = b64decode(re.fullmatch(form, HEADER["checkpoint"])[2])
    body = "".join(HEADER["checkpoint"].splitlines(keepends=True)[:3]).encode()
    name = body.splitlines()[0]
    [key] = [it for it in keys().values() if digest(name, b"\n\1", it)[:4] == last_word[:4]]
    verify(key, last_word[4:], body)


def test_an_approval_token() -> None:
    of_secret, of_token = labels(TOKEN)
    vectors = map(json.loads, (ROOT / "sdk/core/tests/vectors.jsonl").read_text().splitlines())
    [token] = [it for it in vectors if "claims" in it]
    claims, secret = token["claims"], bytes([1] * 32)
    assert claims["key_id"] == digest(of_secret, secret)[:8].hex()
    key = HKDF(SHA256(), 32, None, claims["subject"]["run"]["run_id"].encode()).derive(secret)
    assert token["tag"] == hmac.digest(key, of_token + canonical(claims), "sha256").hex()
