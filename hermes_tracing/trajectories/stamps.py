"""Add the lineage keys to an old file, and change nothing else about it."""

import json
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from hermes_tracing.hermes.session_files import EVIDENCE_KEY, FileKeys, OldFile, version_of
from hermes_tracing.model.lineage import Identity
from hermes_tracing.util.files import staged

_USUAL_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(\s*)"session_id"(\s*:\s*)"(?:[^"\\]|\\.)*"')
_KEY = re.compile(r'[{,](\s*)("(?:[^"\\]|\\.)*")(\s*:\s*)')
_CODECS_WITH_MARK = {b"\xff\xfe": "-le", b"\xfe\xff": "-be", b"\0\0": "-be"}


class ChangedMeanwhileError(Exception):
    pass


def write_stamp(file: OldFile, identity: Identity, evidence: str) -> OldFile:
    """Returns the file's facts as they now are."""
    keys = identity.file_keys() | {EVIDENCE_KEY: evidence}
    path = Path(os.path.realpath(file.path))
    with path.open("rb") as original:
        data = original.read()
        before = os.fstat(original.fileno())
    if version_of(before) != file.version:
        raise ChangedMeanwhileError
    position, addition = _insertion(data, keys)
    with staged(path, [data[:position], addition, data[position:]]) as temporary:
        if hasattr(os, "chown") and (before.st_uid, before.st_gid) != _owner(temporary):
            os.chown(temporary, before.st_uid, before.st_gid)
        os.chmod(temporary, stat.S_IMODE(before.st_mode))
        os.utime(temporary, ns=(before.st_atime_ns, before.st_mtime_ns))
        # Hermes takes no lock on its files, so this is as late as the check can be.
        if version_of(path.stat()) != file.version:
            raise ChangedMeanwhileError
        os.replace(temporary, path)
    after = path.stat()
    is_still_ours = (after.st_size, after.st_mtime_ns) == (len(data) + len(addition), before.st_mtime_ns)
    stamp = FileKeys._make(keys.values())
    return file._replace(
        version=version_of(after) if is_still_ours else "", has_lineage_keys=True, stamp=stamp
    )


def _owner(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_uid, status.st_gid


def _insertion(data: bytes, keys: Mapping[str, str | None]) -> tuple[int, bytes]:
    """Where the value of ``session_id`` ends, and the keys in that line's layout and the file's encoding."""
    if match := _USUAL_START.match(data):
        return match.end(), _spelled(keys, match[1].decode(), match[2].decode()).encode()
    codec = json.detect_encoding(data).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += _CODECS_WITH_MARK[data[:2]]
    text = data.decode(codec, "surrogatepass")
    decoder, position = json.JSONDecoder(), 0
    while member := _KEY.search(text, position):
        _, position = decoder.raw_decode(text, member.end())
        if json.loads(member[2]) == "session_id":
            addition = _spelled(keys, member[1], member[3])
            return len(text[:position].encode(codec, "surrogatepass")), addition.encode(codec)
    raise ChangedMeanwhileError


def _spelled(keys: Mapping[str, str | None], indent: str, colon: str) -> str:
    return "".join(f',{indent}"{key}"{colon}{json.dumps(value)}' for key, value in keys.items())
