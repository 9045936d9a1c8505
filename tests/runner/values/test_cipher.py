"""Ranged reads agree with the library's encryption, wherever segments and chunks end."""

import random

import pytest

from sealrun_runner.values.cipher import Cipher, Damaged

SEGMENT = 16_384
CIPHER = Cipher(b"k" * 32, "acme", "0" * 32)


async def pieces(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


async def joined(chunks):
    return b"".join([chunk async for chunk in chunks])


def fetcher(ciphertext, chunk_size=10_000, asked=None):
    def fetch(offset, length):
        if asked is not None:
            asked.append(length)
        return pieces(ciphertext[offset:][:length], chunk_size)

    return fetch


@pytest.mark.parametrize("size", [0, 1, SEGMENT - 1, SEGMENT, SEGMENT + 1, 3 * SEGMENT, 1_200_000])
async def test_any_range_of_any_size(size):
    chance = random.Random(size)
    data = chance.randbytes(size)
    ciphertext = await joined(CIPHER.encryption().stream(pieces(data, 70_001)))
    assert await joined(CIPHER.decrypt(fetcher(ciphertext))) == data
    edges = [each for each in (0, 1, SEGMENT - 1, SEGMENT, SEGMENT + 1, size - 1, size) if 0 <= each <= size]
    for _ in range(40):
        start, end = sorted(chance.choice([*edges, chance.randint(0, size)]) for _ in range(2))
        asked = []
        fetch = fetcher(ciphertext, chance.choice([5000, SEGMENT + 16, 2**20]), asked)
        assert await joined(CIPHER.decrypt_range(fetch, start, end, size)) == data[start:end]
        assert sum(asked) <= (end - start) * 1.001 + 2 * SEGMENT + 100


async def test_a_checksum_opens_only_with_its_size_and_id():
    encrypted = CIPHER.encrypt_checksum("ab" * 32, 7)
    assert CIPHER.decrypt_checksum(encrypted, 7) == "ab" * 32
    for cipher, size in ((CIPHER, 6), (Cipher(b"k" * 32, "acme", "1" * 32), 7)):
        with pytest.raises(Damaged):
            cipher.decrypt_checksum(encrypted, size)


async def test_the_stored_format_stays_readable():
    stored = bytes.fromhex(
        "d77f69251013d71797bfac7c008616289dc915d955c8ba5feec675427ddc48eb87b3b94b5513"
        "65e4c513a11efa523ba9e734a0e49baf28b9d6fc0f1d186602faa1dba2c30b00e88d090615af"
    )
    assert await joined(CIPHER.decrypt(fetcher(stored))) == b"plum"
    assert await joined(CIPHER.decrypt_range(fetcher(stored), 1, 3, 4)) == b"lu"
