"""Write a file whole, or not at all."""

import os
import stat
from pathlib import Path


def check_writable(path: Path) -> None:
    """Refuse a path that `write` must not replace, or cannot."""
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    # Renaming over a file takes only the folder's permission, so the system would not stop us.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        raise PermissionError(f"cannot write {path}: it is read-only")


def write(path: Path, content: bytes) -> None:
    """Put `content` in the place of `path` once all of it is on the disk. A failure leaves no trace."""
    check_writable(path)
    target = path.resolve()
    draft = target.with_name(f".cvxagg-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
